"""Bytes to documents and back, without torch."""
