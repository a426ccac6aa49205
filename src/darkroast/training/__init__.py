"""One training loop for every format, with its update rules, snapshots and guards."""
