"""The Reviewer: judges a pull request against numbered conventions."""
