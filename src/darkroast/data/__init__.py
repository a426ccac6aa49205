"""Sources, sample order, the worker pool and quarantine, without torch."""
