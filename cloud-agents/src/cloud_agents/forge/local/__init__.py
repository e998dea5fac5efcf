"""A forge on plain git repositories."""
