"""Serves an agent over A2A, Revka's dialect, REST routes and MCP.

A request passes `middleware`, is translated by one of the `protocols`, and reaches the engine
through `service.TaskService`. `app` puts them together.
"""
