"""/predict and /chain."""
