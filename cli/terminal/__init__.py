"""What the verbs print: tables, output, and the live view of `top`."""
