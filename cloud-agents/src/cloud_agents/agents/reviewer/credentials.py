"""Finds credentials in text, and masks them.

They are found with detect-secrets' patterns only. Its scanner keeps its settings in globals,
obeys comments in the scanned text, and can send what it finds to the issuer to verify it.
"""

import re
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from detect_secrets.filters import heuristic
from detect_secrets.plugins import (
    aws,
    azure_storage_key,
    basic_auth,
    discord,
    github_token,
    gitlab_token,
    jwt,
    keyword,
    mailchimp,
    openai,
    private_key,
    pypi_token,
    sendgrid,
    slack,
    square_oauth,
    stripe,
    telegram_token,
)
from detect_secrets.util.filetype import FileType, determine_file_type

from cloud_agents.redact import MASK, Redactor

PRIVATE_KEY = "Private Key"

# Twilio's and Artifactory's patterns, and those by entropy, also match hashes and constants.
_ISSUERS = (
    aws.AWSKeyDetector,
    azure_storage_key.AzureStorageKeyDetector,
    discord.DiscordBotTokenDetector,
    github_token.GitHubTokenDetector,
    gitlab_token.GitLabTokenDetector,
    jwt.JwtTokenDetector,
    mailchimp.MailchimpDetector,
    openai.OpenAIDetector,
    pypi_token.PypiTokenDetector,
    sendgrid.SendGridDetector,
    slack.SlackDetector,
    square_oauth.SquareOAuthDetector,
    stripe.StripeDetector,
    telegram_token.TelegramBotTokenDetector,
)
_TOKEN_PATTERNS = (
    *((str(issuer.secret_type), pattern) for issuer in _ISSUERS for pattern in issuer().denylist),
    # Newer than the library.
    ("Google API Key", re.compile(r"AIza[\w-]{35}")),
    ("GitHub Token", re.compile(r"github_pat_\w{40}")),
    ("npm Token", re.compile(r"npm_[A-Za-z0-9]{36}")),
    ("API Key", re.compile(r"sk-(?:ant|proj)-[\w-]{40}")),
)
# The library's names for a secret, but not its patterns around them: a line of those names, over
# and over, keeps them busy for minutes.
_ASSIGNMENT = re.compile(
    rf"(?:{'|'.join(keyword.DENYLIST)}|a(?:ccess|uth|pi)_?token)\w{{0,40}}+"
    r"""[]["']{0,2}(?:: ?\w{1,12}(?= ?=))?[ \t]{0,40}(?::=|=>|[:=]={0,2})[ \t]{0,40}@?"""
    r"""(?P<quote>["'`]?)(?P<value>[^\s"'`]{8,200}+)(?P=quote)"""
)
_UNQUOTED = (FileType.YAML, FileType.CONFIG, FileType.INI, FileType.PROPERTIES)
_KEY_HEADER = re.compile("|".join(p.pattern for p in private_key.PrivateKeyDetector.denylist))
_KEY_MATERIAL = re.compile(r"(?<!\\)[A-Za-z0-9+/=]{16,}")
_REST_OF_TOKEN = re.compile(r"(?:\.?[\w+/=-]){0,4000}", re.ASCII)
_INSIDE_A_HASH = re.compile(r"[A-Za-z0-9+/]{12}")
_PLACEHOLDER = re.compile(
    r"example|sample|dummy|fake|test|change.?me|your|xxx|placeholder|redacted|[\s${}<>()]|://"
    r"|^[~^=v]*\d+\.\d|^[a-z]+\d{0,3}(?:[-_./:][a-z]+\d{0,3})+$|^\.{0,2}/",
    re.IGNORECASE,
)
_SAMPLE = re.compile(r"EXAMPLE|([xX0])\1{11}")
_WORDS = re.compile(r"(?:[A-Z]?[a-z]++|[_.-])++[A-Z]?")
_MIN_LENGTH = 8
# Some patterns take quadratic time, so none sees more than a window of a long line.
_WINDOW, _OVERLAP = 2_000, 400


class Credential(NamedTuple):
    offset: int
    kind: str
    value: str
    is_sure: bool = True
    """It is surely a live credential, and not a sample or a value that only looks like one."""


class CredentialMask:
    """Hides the values that were found, wherever they appear, and the server's own secrets."""

    def __init__(self, redact: Redactor) -> None:
        self._redact = redact
        self._values: set[str] = set()
        # Indexed by prefix, so that the time taken does not grow with their number.
        self._lengths: dict[str, frozenset[int]] = {}
        self._lock = threading.Lock()

    def learn(self, found: Iterable[Credential]) -> None:
        for value in (credential.value for credential in found):
            start = value[:_MIN_LENGTH]
            with self._lock:
                self._values.add(value)
                self._lengths[start] = self._lengths.get(start, frozenset()) | {len(value)}

    def __call__(self, text: str) -> str:
        pieces, done = [], 0
        for at in range(len(text) - _MIN_LENGTH + 1 if self._values else 0):
            if at >= done and (lengths := self._lengths.get(text[at : at + _MIN_LENGTH])):
                known = (n for n in lengths if text[at : at + n] in self._values)
                if length := max(known, default=0):
                    pieces += [text[done:at], MASK]
                    done = at + length
        return self._redact("".join(pieces) + text[done:])


def credentials_in(path: str, text: str) -> Iterator[Credential]:
    yield from _private_keys(text)
    for kind, pattern in _TOKEN_PATTERNS:
        yield from _tokens(kind, pattern, text)
    for match in _matches(basic_auth.BasicAuthDetector.denylist[0], text):
        if _looks_real(match[1]):
            yield Credential(match.start(1), "Password in a URL", match[1])
    if not heuristic.is_lock_file(path):
        yield from _assignments(path, text)


def _matches(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    for start in range(0, len(text), _WINDOW - _OVERLAP):
        yield from pattern.finditer(text, start, start + _WINDOW)


def _tokens(kind: str, pattern: re.Pattern[str], text: str) -> Iterator[Credential]:
    end = 0
    for match in _matches(pattern, text):
        at = match.start()
        if _is_lookalike(kind, match[0]):
            continue
        if match.lastindex and len(match[1] or "") >= 32:  # the rest is only its surroundings
            yield Credential(match.start(1), kind, match[1])
        elif at >= end and not _INSIDE_A_HASH.fullmatch(text, max(at - 12, 0), at):
            rest = _REST_OF_TOKEN.match(text, match.end())
            end = rest.end() if rest else match.end()
            yield Credential(at, kind, text[at:end])


def _is_lookalike(kind: str, token: str) -> bool:
    """A sample from a manual, or a name in code such as `keyJson.email`, that fits a pattern."""
    if kind == jwt.JwtTokenDetector.secret_type:
        return not jwt.JwtTokenDetector.is_formally_valid(token.partition(".")[0])
    return bool(_SAMPLE.search(token) or _WORDS.fullmatch(token))


def _private_keys(text: str) -> Iterator[Credential]:
    """A header with no key after it is only code that handles keys."""
    end = 0
    for header in _KEY_HEADER.finditer(text):
        if header.start() < end:
            continue
        opening = text[header.end() : header.end() + 300].partition("-----END")[0]
        if any(len(piece) >= 40 for piece in _KEY_MATERIAL.findall(opening)):
            body, footer, _ = text[header.end() : header.end() + 16_000].partition("-----END")
            end = header.end() + len(body)
            for piece in _KEY_MATERIAL.finditer(body):
                if footer or len(piece[0]) >= 40:
                    yield Credential(header.end() + piece.start(), PRIVATE_KEY, piece[0])


def _assignments(path: str, text: str) -> Iterator[Credential]:
    unquoted = ".env" in path.rpartition("/")[2] or determine_file_type(path) in _UNQUOTED
    # In lower case with every offset kept, which is several times faster than ignoring case.
    lowered = text.encode("latin-1", "replace").lower().decode("latin-1")
    for match in _ASSIGNMENT.finditer(lowered):
        value = text[match.start("value") : match.end("value")]
        if (match["quote"] or unquoted) and _looks_real(value):
            yield Credential(match.start(), "Password or Key", value)


def _looks_real(value: str) -> bool:
    """For a value that only its context marks as a credential."""
    return (
        len(value) >= _MIN_LENGTH
        and len(set(value)) > 5
        and any(map(str.isdigit, value))
        and not heuristic.is_not_alphanumeric_string(value)
        and not heuristic.is_sequential_string(value)
        and not _PLACEHOLDER.search(value)
    )
