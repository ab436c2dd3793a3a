"""What a person sees: the live display of a run, and the summaries after it. It may import `registry`."""
