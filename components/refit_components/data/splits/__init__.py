"""Which split a row goes to. It may import `data.values` and `data.examples`."""
