"""From image files to predictions, for every format."""
