"""The path of a plain job, from its admission to the commit of its result."""
