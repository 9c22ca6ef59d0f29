"""The plugin interface, and the built-in schedulers, placements and predictors."""
