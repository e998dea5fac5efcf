"""GitHub, through PyGithub's requester. Responses stay JSON, which avoids hidden requests."""
