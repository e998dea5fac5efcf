"""Alembic migrations. Each only adds, as older instances work on during a deployment."""
