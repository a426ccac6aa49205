"""One module per command. Each imports its work late, so that --help answers at once."""
