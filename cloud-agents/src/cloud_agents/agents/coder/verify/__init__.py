"""Verify: measure what a change does to the tests. docs/proof.md describes each check."""

from cloud_agents.agents.coder.verify.declarations import with_declarations
from cloud_agents.agents.coder.verify.policy import (
    MAX_FILES,
    ChangeRefused,
    forbidden_workflows,
    policy_violation,
)
from cloud_agents.agents.coder.verify.verifier import UNFINISHED, VerifiedChange, Verifier

__all__ = [
    "MAX_FILES",
    "UNFINISHED",
    "ChangeRefused",
    "VerifiedChange",
    "Verifier",
    "forbidden_workflows",
    "policy_violation",
    "with_declarations",
]
