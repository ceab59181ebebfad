"""The version has a file of its own, since the package's front imports the modules that need it."""

__version__ = "1.2.0"
