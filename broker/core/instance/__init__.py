"""The life of an instance under one leader: it opens, works and finishes."""
