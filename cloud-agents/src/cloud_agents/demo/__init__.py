"""A small repository with a real bug, and the servers that fix and review it."""
