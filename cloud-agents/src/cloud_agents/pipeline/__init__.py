"""Takes an issue to a merge, using both agents."""
