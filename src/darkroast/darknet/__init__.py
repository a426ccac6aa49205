"""The Darknet front end: from a cfg and its weights to a net and a training recipe."""
