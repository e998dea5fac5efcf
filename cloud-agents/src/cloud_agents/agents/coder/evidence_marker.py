"""The evidence in a pull request's body, in the form that MERGE and a resumed FIX read."""

import re

from pydantic import BaseModel, ValidationError

from cloud_agents.agents.coder.schemas import Proof, TestStatus
from cloud_agents.forge.references import Sha

START = "<!-- cloud-agents evidence -->"
DRAFTED = "<!-- cloud-agents draft -->"
END = "<!-- cloud-agents evidence ends -->"

_MARKER = re.compile(r"\s*<!-- cloud-agents measured: (\{.*\}) -->")
# Version 0.1 wrote no marker, only these lines.
_LINES = re.compile(
    r"^### Evidence, measured at (?P<commit>\w+)\s.*?"
    r"^- Tests: \*\*(?P<test_status>\w+)\*\*\s+- Proof: `(?P<proof>\w+)`",
    re.MULTILINE | re.DOTALL,
)


class EvidenceMarker(BaseModel):
    commit: Sha
    base: Sha | None = None
    """None in a pull request of version 0.1, which measured against the merge base."""
    test_status: TestStatus
    proof: Proof
    preexisting_failures: int = 0
    no_new_failures: bool | None = None
    documentation_only: bool = False
    draft: bool
    """The measurements gave a reason for a draft."""
    unfinished: bool = False
    """The model was stopped, so a resumed FIX goes on with the work."""

    def __str__(self) -> str:
        """Directly follows `START`."""
        return f"<!-- cloud-agents measured: {self.model_dump_json()} -->"

    def names(self, sha: str) -> bool:
        return sha.startswith(self.commit)


def read_evidence(body: str) -> EvidenceMarker | None:
    """Only the start of the first evidence section counts, which a model's text cannot open."""
    section = body.partition(START)[2].partition(END)[0]
    try:
        if marker := _MARKER.match(section):
            return EvidenceMarker.model_validate_json(marker[1])
        if lines := _LINES.search(section):
            return EvidenceMarker.model_validate(lines.groupdict() | {"draft": DRAFTED in section})
    except ValidationError:  # edited by hand
        pass
    return None
