"""Whole jobs, as the command line, the server and Python programs start them."""
