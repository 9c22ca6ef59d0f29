"""The broker that decides. Its decisions are in broker/core; this is the I/O around them."""
