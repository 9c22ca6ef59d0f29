"""How a request reaches an instance, live or ended, and how its reply comes back."""
