"""RPN+BF (Zhang and others, 2016): a region proposal network, then a boosted forest."""
