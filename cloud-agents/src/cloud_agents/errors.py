"""The failures that the project expects."""


class AgentError(Exception):
    """A failure whose message names the cause and the fix, and is shown as it is.

    Raised from a skill, it fails the task. Any other exception is a bug, and is logged with its
    traceback.
    """
