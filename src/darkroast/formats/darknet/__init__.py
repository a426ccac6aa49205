"""Darknet's files: cfg, .data, .weights, image lists and word trees."""
