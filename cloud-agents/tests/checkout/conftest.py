from sandbox.kinds import kind  # noqa: F401
