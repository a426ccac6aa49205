"""Synchronous training on torch.distributed: every rank applies the same mean gradient."""
