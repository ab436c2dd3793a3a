"""What a column holds, and the type that follows from it. It may import `data.values`."""
