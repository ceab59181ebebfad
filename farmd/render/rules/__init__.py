"""A shot's rules, as pure functions and values. Nothing here reads a clock or a file."""
