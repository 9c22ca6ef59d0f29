"""The data of the core."""
