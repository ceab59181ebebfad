"""The HTTP routes, and what they share: the daemon's parts, and who may call."""
