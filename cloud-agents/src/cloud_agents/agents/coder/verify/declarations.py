"""The model's reasons for changing what old tests expected.

Each is a line of the description, and so of the commit, where a later task finds it again.
"""

import re
from collections.abc import Mapping, Sequence

from cloud_agents.agents.coder.verify.runs import WHOLE_SUITE
from cloud_agents.llm.model import ToolError

_PREFIX = "Changed expectation:"
_LINE = re.compile(rf"^{_PREFIX} (\S.*?): +(\S.*)$", re.MULTILINE)


def with_declarations(description: str, entries: Sequence[str]) -> str:
    """Each entry is `test: reason`."""
    lines = [" ".join([_PREFIX, *entry.split()]) for entry in entries]
    if not all(map(_LINE.match, lines)):
        raise ToolError(
            "Leave changed_expectations out, unless you changed what an old test expects. "
            'Then write each as "test name: reason".'
        )
    return "\n\n".join(filter(None, [description, "\n".join(lines)]))


def read_declarations(description: str) -> dict[str, str]:
    return dict(_LINE.findall(description))


def reason_for(test: str, file: str | None, declared: Mapping[str, str]) -> str | None:
    """A declaration names the test, or its function, class or file."""
    for name, reason in declared.items():
        bare = name.strip("`'\" ")
        whole = re.compile(rf"(?<!\w){re.escape(bare)}(?!\w)")
        if test == WHOLE_SUITE or whole.search(f"{file or ''} {test}") or bare.startswith(test):
            return reason
    return None
