"""The formats of what users type and save."""
