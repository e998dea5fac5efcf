"""What an A2A 0.3 signature covers. The SDK now knows only 1.0's bytes, which differ."""

import json
from typing import Any

from a2a.compat.v0_3.types import AgentCard


def signed_bytes(card: dict[str, Any]) -> bytes:
    fields = AgentCard.model_validate(card).model_dump(
        mode="json", exclude={"signatures"}, exclude_defaults=True, exclude_none=True, by_alias=True
    )
    return json.dumps(_without_empties(fields), separators=(",", ":"), sort_keys=True).encode()


def _without_empties(value: Any) -> Any:
    if isinstance(value, dict):
        items = ((key, _without_empties(item)) for key, item in value.items())
        return {key: item for key, item in items if item is not None} or None
    if isinstance(value, list):
        return [item for item in map(_without_empties, value) if item is not None] or None
    return None if value == "" else value
