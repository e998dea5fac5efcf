"""From an issue to a merge, by way of both agents."""
