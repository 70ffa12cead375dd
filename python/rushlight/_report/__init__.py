"""Programs and their guards, read from the core and put into words."""
