"""The Python process that serves the Fiji macros. It runs no Java."""
