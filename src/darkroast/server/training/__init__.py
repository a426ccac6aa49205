"""/train."""
