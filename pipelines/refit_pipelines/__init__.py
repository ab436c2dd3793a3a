"""The job file, the one graph, its runners, the registry and the command line."""
