"""The Reviewer agent. Start with `review.py`: read, judge, check, post."""
