"""Asynchronous training on gRPC: clients take local steps, and a server merges their updates."""
