"""What applies to every call: authentication, the access policy, rate limits and the audit log."""
