"""The helper processes that decode pictures. The parent imports their messages, but never `pictures`."""
