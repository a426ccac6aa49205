"""Darknet's preprocessing, augmentation and data sets. Workers load these: no torch."""
