"""Keeps credentials out of everything that leaves the process."""

import base64
import math
import re
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar, cast
from urllib.parse import quote, quote_plus

MASK = "[REDACTED]"

# Anything shorter would match ordinary words, and is no secret anyway.
_SHORTEST_SECRET = 8
# The issuer's clock may differ from ours.
_KEPT_AFTER_EXPIRY_SECONDS = 3600
# GitHub tokens, Google API keys and Google access tokens, whether or not they are ours.
_TOKEN_SHAPES = re.compile(
    r"ghs_\w{1,40}_eyJ[\w-]*\.[\w-]+\.[\w-]+|gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{22,}"
    r"|AIza[\w-]{35}|\bAQ\.[\w-]{40,}|ya29\.[\w.-]{20,}",
    re.ASCII,
)

Json = TypeVar("Json")


class Redactor:
    """Masks the given secrets, in their plain, URL and base64 forms, and well-known tokens."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._forms: dict[str, float] = {}
        for secret in secrets:
            self.learn(secret)

    def learn(self, secret: str, *, expires_at: float = math.inf) -> None:
        """Add a secret that was minted after start, such as a GitHub App's token.

        Those long expired are dropped, or a server would slow down with each token it mints.
        """
        if len(_unwrapped(secret)) >= _SHORTEST_SECRET:
            forms = dict.fromkeys(map(_unwrapped, _forms(secret)), expires_at) | self._forms
            stale = time.time() - _KEPT_AFTER_EXPIRY_SECONDS
            # Longest first, so that a secret which contains another is masked whole.
            ordered = sorted(forms, key=len, reverse=True)
            self._forms = {form: forms[form] for form in ordered if forms[form] > stale}

    def __call__(self, text: str) -> str:
        for form in self._forms_in(text):
            text = re.sub(r"[\r\n]*".join(map(re.escape, form)), MASK, text)
        return _TOKEN_SHAPES.sub(MASK, text)

    def json(self, value: Json) -> Json:
        """The same JSON value, with every string in it redacted."""
        if isinstance(value, str):
            return cast(Json, self(value))
        if isinstance(value, list | tuple):
            return cast(Json, [self.json(item) for item in value])
        if isinstance(value, dict):
            return cast(Json, {self.json(key): self.json(item) for key, item in value.items()})
        return value

    def holds_secret(self, text: str) -> bool:
        """Whether one of our own secrets, in any form, is in the text."""
        return bool(self._forms_in(text))

    def _forms_in(self, text: str) -> list[str]:
        # Across line breaks, since `base64` and other programs wrap what they print.
        unwrapped = _unwrapped(text)
        return [form for form in self._forms if form in unwrapped]


def _unwrapped(text: str) -> str:
    return text.replace("\n", "").replace("\r", "")


def _forms(secret: str) -> Iterator[str]:
    yield from (secret, quote(secret, safe=""), quote(secret), quote_plus(secret))
    raw = secret.encode()
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(raw).decode()
        # Inside longer text (`user:TOKEN`) the secret starts at any of three offsets. The
        # characters at each end also depend on its neighbours, so they are left out.
        for offset, mixed in enumerate((0, 2, 3)):
            whole = (offset + len(raw)) * 4 // 3
            yield encode(bytes(offset) + raw).decode()[mixed:whole]
