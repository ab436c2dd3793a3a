"""Cells, and how people write numbers, dates and ids in them. It may import `data.spec`."""
