"""One self-contained HTML page for each version. It may import `registry`."""
