"""The instance's nodes: which there are, what they hold, and which can be given work."""
