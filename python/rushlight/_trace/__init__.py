"""One recording's state, and the stand-ins and host calls that every part of it uses."""
