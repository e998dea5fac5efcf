"""The Coder, as ADK's tools load it: `adk run cloud-agents/coder`."""

from cloud_agents.adk_app import RootAgent

root_agent = RootAgent(
    name="coder",
    description="Takes an issue's link or a task as JSON, and makes a tested pull request.",
)
