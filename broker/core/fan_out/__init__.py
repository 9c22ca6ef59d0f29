"""Spreading an array over children."""
