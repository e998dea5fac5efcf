"""Alembic migrations. Each only adds, as older instances keep running during a deployment."""
