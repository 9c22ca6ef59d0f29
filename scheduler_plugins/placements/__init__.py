"""The built-in placements: where a job goes."""
