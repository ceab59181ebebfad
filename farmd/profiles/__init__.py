"""Reads a renderer's profile, and applies it to a command and its log. The profiles are in `renderers/`."""
