"""Reading the values of options, from Python objects or from the text of a command line."""
