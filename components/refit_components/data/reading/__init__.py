"""Reads a file, whole or in ranges: cleaned, filtered and profiled. It may import `data.formats` and `data.schema`."""
