"""An instance as the parent of its jobs: what it grants them, and how that changes."""
