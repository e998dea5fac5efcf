"""Alembic runs this with the connection, and inside the transaction, that `migrate` gives it."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
