"""Training over several processes: `ranks` in lockstep, or clients of a `parameter_server`."""
