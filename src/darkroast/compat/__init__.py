"""The originals' command lines: their arguments as typed, and output that scripts parse."""
