"""`darkroast check`: hold a model's files, its data and the device against each other."""
