"""What happens when none of a function's programs can serve a call."""
