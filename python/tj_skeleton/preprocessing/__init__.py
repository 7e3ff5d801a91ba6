"""Channel selection, stack validation, projection and padding."""
