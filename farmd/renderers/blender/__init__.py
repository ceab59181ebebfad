"""Blender's profile, its scripts, and what farmd knows of its files."""
