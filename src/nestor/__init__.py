"""Nestor, a hierarchical resource manager. Programs use it through `nestor.api`."""

__version__ = "0.1.0"
