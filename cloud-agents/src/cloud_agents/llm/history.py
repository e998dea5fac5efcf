"""Keeps a long conversation small, with no model call.

ADK's `EventsCompactionConfig` is not used because it spends model calls on summaries, nor its
`ContextFilterPlugin`, which drops whole turns, while a task is mostly one long turn.

The model's messages are kept or dropped whole, never edited, so thought signatures stay valid.
"""

from base64 import urlsafe_b64decode

from google.genai import types

from cloud_agents.llm.messages import note

CHARACTERS_PER_TOKEN = 4
_IMAGE_CHARACTERS = 1100 * CHARACTERS_PER_TOKEN
_RECENT_STEPS = 2
_KEPT_CHARACTERS = 200
# Google's documented placeholder for the signature of a call that another model made. It must be
# sent literally, and the client base64-encodes signatures, so it is decoded here.
_PLACEHOLDER_SIGNATURE = urlsafe_b64decode("skip_thought_signature_validator")


class History:
    """Compacts to half the limit at a time, so that the provider's prompt cache usually hits."""

    def __init__(self, limit: int) -> None:
        self.room = limit
        """What the next call may hold, as far as the budget goes."""
        self._window = limit
        # Indexes into the contents. Tool output before `_elided` is shortened; everything before
        # `_dropped` is removed, except the first message.
        self._elided = 1
        self._dropped = 1

    @property
    def _limit(self) -> int:
        return min(self.room, self._window)

    def view(self, contents: list[types.Content]) -> list[types.Content]:
        """What to send of a conversation that only ever grows."""
        if sum(map(estimate_tokens, self._view(contents))) > self._limit:
            self._compact(contents)
        return self._view(contents)

    def shrink(self, contents: list[types.Content]) -> bool:
        """Lower the limit after a context overflow. Returns whether the view got smaller."""
        before = sum(map(estimate_tokens, self._view(contents)))
        self._window = min(self._window, before * 3 // 4)
        return sum(map(estimate_tokens, self.view(contents))) < before

    def _compact(self, contents: list[types.Content]) -> None:
        steps = [index for index, content in enumerate(contents) if content.role == "model"]
        cuts = steps[: max(0, len(steps) - _RECENT_STEPS + 1)]
        size = sum(map(estimate_tokens, self._view(contents)))
        for cut in cuts:
            if cut > self._elided and size > self._limit // 2:
                old = contents[self._elided : cut]
                size -= sum(estimate_tokens(each) - estimate_tokens(_elide(each)) for each in old)
                self._elided = cut
        # Eliding loses less than dropping, so stop here if it freed enough room.
        if size <= self._limit * 3 // 4:
            return
        for cut in cuts:
            if cut > self._dropped and size > self._limit // 2:
                size -= sum(estimate_tokens(_elide(each)) for each in contents[self._dropped : cut])
                self._dropped = cut

    def _view(self, contents: list[types.Content]) -> list[types.Content]:
        first = with_note(contents[:1], note("dropped")) if self._dropped > 1 else contents[:1]
        old = contents[self._dropped : self._elided]
        return [*first, *map(_elide, old), *contents[self._elided :]]


def with_note(contents: list[types.Content], text: str) -> list[types.Content]:
    return joined(contents, [types.Content(role="user", parts=[types.Part(text=text)])])


def joined(earlier: list[types.Content], later: list[types.Content]) -> list[types.Content]:
    """Two user messages that meet become one: some servers refuse two in a row."""
    parts = (earlier[-1].parts or []) if earlier else []
    if not parts or any(part.function_response for part in parts):
        return [*earlier, *later]
    both = types.Content(role="user", parts=[*parts, *(later[0].parts or [])])
    return [*earlier[:-1], both, *later[1:]]


def without_signatures(content: types.Content) -> types.Content:
    """A copy that can be sent to a model other than the one that wrote it."""
    parts = [
        part.model_copy(
            update={"thought_signature": _PLACEHOLDER_SIGNATURE if part.function_call else None}
        )
        for part in content.parts or []
    ]
    return types.Content(role=content.role, parts=parts)


def estimate_tokens(content: types.Content) -> int:
    characters = 0
    for part in content.parts or []:
        characters += _IMAGE_CHARACTERS if part.inline_data else len(part.text or "")
        if call := part.function_call:
            characters += len(f"{call.name}{call.args}")
        if result := part.function_response:
            characters += sum(len(str(value)) for value in (result.response or {}).values())
    return characters // CHARACTERS_PER_TOKEN + 1


def _elide(content: types.Content) -> types.Content:
    parts = []
    for part in content.parts or []:
        if result := part.function_response:
            short = {key: _truncate(str(value)) for key, value in (result.response or {}).items()}
            part = types.Part(function_response=result.model_copy(update={"response": short}))
        parts.append(part)
    return content.model_copy(update={"parts": parts})


def _truncate(output: str) -> str:
    if len(output) <= 2 * _KEPT_CHARACTERS:
        return output
    return note("elided", start=output[:_KEPT_CHARACTERS], count=len(output) - _KEPT_CHARACTERS)
