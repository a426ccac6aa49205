"""Darknet's optimiser, schedule and validation, as a recipe for the training loop."""
