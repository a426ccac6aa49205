"""What a person sees of a run: the terminal display and report.html."""
