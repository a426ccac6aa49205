"""The darkroast command."""
