"""Proposing a change with a model that cannot call tools (`MODEL_TOOLS=false`)."""
