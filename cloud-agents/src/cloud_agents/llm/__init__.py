"""Access to the model. Skills use `model.py`; `factory.py` opens it, and loads ADK on first use.

A message passes through `chat` (the ADK agent and its tools), `chat_model` (budget, history and
unusable replies), `gateway` (retries and fallback) and `endpoints` (one request to the provider).
"""
