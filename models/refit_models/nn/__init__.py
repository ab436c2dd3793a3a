"""The library of networks."""
