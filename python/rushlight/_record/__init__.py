"""Making one recording, and what it asks in order to join paths."""
