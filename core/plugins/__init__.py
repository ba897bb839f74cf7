"""Loading users' generator and operator classes."""
