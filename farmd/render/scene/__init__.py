"""Before the first frame, in the command that the user typed: from its arguments to a `Shot`."""
