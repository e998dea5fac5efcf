"""Runs the pipeline unattended. Events are hints: each step reads the forge's present state."""
