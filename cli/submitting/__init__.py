"""The other modes of `nestor submit`, which load only when they are asked for."""
