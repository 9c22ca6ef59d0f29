"""An instance as a child: it stays within its grant, and asks its parent for more or less."""
