"""A repository on disk: its git trees, its dependencies, and runs of its tests in the sandbox."""
