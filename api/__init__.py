"""The Python interface to an instance."""
