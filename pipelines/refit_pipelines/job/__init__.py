"""A job's settings, section by section, and the file that holds them. It may import `registry`."""
