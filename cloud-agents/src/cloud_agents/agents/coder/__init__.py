"""The Coder: an issue becomes a tested pull request, which it can revise and merge."""
