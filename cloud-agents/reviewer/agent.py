"""The Reviewer, as ADK's tools and Agent Engine load it: `adk run cloud-agents/reviewer`."""

from cloud_agents.adk_app import RootAgent

root_agent = RootAgent(
    name="reviewer",
    description="Takes a pull request's link or a task as JSON, and gives a checked review.",
)
