"""The executor: layers wired by blob name."""
