"""The built-in schedulers: who goes next."""
