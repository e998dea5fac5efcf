"""Finds credentials in text, and masks them.

What is surely live is marked so, what may be live is left for the model to judge, and what is
plainly no credential is not reported, because whatever is reported is hidden from the model.

They are found with detect-secrets' patterns only. Its scanner keeps its settings in globals,
obeys comments in the scanned text, and can send what it finds to the issuer to verify it.
"""

import re
import threading
from collections.abc import Iterable, Iterator
from itertools import chain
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

from cloud_agents.agents.reviewer import credential_signs as signs
from cloud_agents.redact import MASK, Redactor

PRIVATE_KEY = "Private Key"
_GOOGLE_KEY = "Google API Key"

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
    (_GOOGLE_KEY, re.compile(r"AIza[\w-]{35}")),
    ("GitHub Token", re.compile(r"github_pat_\w{40}")),
    ("npm Token", re.compile(r"npm_[A-Za-z0-9]{36}")),
    ("API Key", re.compile(r"sk-(?:ant|proj)-[\w-]{40}")),
)
# Keys that are often public, and formats that other text can have by chance.
_WEAK_KINDS = (
    _GOOGLE_KEY,
    discord.DiscordBotTokenDetector.secret_type,
    mailchimp.MailchimpDetector.secret_type,
    telegram_token.TelegramBotTokenDetector.secret_type,
)
# The library's names for a secret, but not its patterns around them: a line of those names, over
# and over, keeps them busy for minutes.
_ASSIGNMENT = re.compile(
    rf"(?P<name>{'|'.join(keyword.DENYLIST)}|a(?:ccess|uth|pi)_?token|(?P<vague>token))"
    r"(?P<suffix>\w{0,40}+)"
    r"""[]["']{0,2}(?:: ?&?\w{1,12}(?= ?=))?[ \t]{0,40}(?::=|=>|[:=]={0,2})[ \t]{0,40}@?"""
    r"""(?P<quote>["'`]?)(?P<value>[^\s"'`]{8,200}+)(?P=quote)"""
)
_SCRIPT = re.compile(r"\.(?:ba|z)?sh$|^Dockerfile|^\.\w+rc$")
# In a script, any other character could be part of a command, which masking would hide.
_SCRIPT_VALUE = re.compile(r"[\w+/=.-]+")
_UNQUOTED = (FileType.YAML, FileType.CONFIG, FileType.INI, FileType.PROPERTIES)
_KEY_HEADER = re.compile("|".join(p.pattern for p in private_key.PrivateKeyDetector.denylist))
_KEY_MATERIAL = re.compile(r"(?<!\\)[A-Za-z0-9+/=]{16,}")
_REST_OF_TOKEN = re.compile(r"(?:\.?[\w+/=-]){0,4000}", re.ASCII)
_INSIDE_A_HASH = re.compile(r"[A-Za-z0-9+/]{12}")
_AWS_KEY_ID = re.compile(r"A[A-Z0-9]{19}")
_SIGNED_URL = re.compile(r"(?:Credential|AWSAccessKeyId)=$")
_LOCAL_HOST = re.compile(r"localhost|127\.|[\w-]++(?!\.)|[\w.-]{0,60}\bexample\b")
# The last is the key of Azure's storage emulator, which is the same for everyone.
_SAMPLE = re.compile(r"EXAMPLE|([xX0])\1{11}|AccountKey=Eby8vdM02xNOcqFl")
_WORDS = re.compile(r"(?:[A-Z]?[a-z]++|[_.-])++[A-Z]?")
_MIN_LENGTH, _SURE_LENGTH, _SURE_LENGTH_IN_URL = 8, 20, 16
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
    samples_from = signs.where_samples_start(path, text)
    for kind, pattern in _TOKEN_PATTERNS:
        yield from _tokens(kind, pattern, text, samples_from)
    assignments = () if heuristic.is_lock_file(path) else _assignments(path, text)
    for found in chain(_private_keys(text), _url_passwords(text), assignments):
        yield found._replace(is_sure=found.is_sure and found.offset < samples_from)


def _matches(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    for start in range(0, len(text), _WINDOW - _OVERLAP):
        yield from pattern.finditer(text, start, start + _WINDOW)


def _tokens(
    kind: str, pattern: re.Pattern[str], text: str, samples_from: int
) -> Iterator[Credential]:
    end = 0
    for match in _matches(pattern, text):
        at = match.start()
        if _is_lookalike(kind, match[0]):
            continue
        if match.lastindex and len(match[1] or "") >= 32:  # the rest is only its surroundings
            is_sure = at < samples_from and signs.is_random(match[1])
            yield Credential(match.start(1), kind, match[1], is_sure)
        elif at >= end and not _INSIDE_A_HASH.fullmatch(text, max(at - 12, 0), at):
            rest = _REST_OF_TOKEN.match(text, match.end())
            end = rest.end() if rest else match.end()
            is_sure = _is_live_token(kind, text, at, end, at >= samples_from)
            yield Credential(at, kind, text[at:end], is_sure)


def _is_live_token(kind: str, text: str, start: int, end: int, among_samples: bool) -> bool:
    """An issuer's own prefix counts in tests and documents too, where real tokens also leak."""
    token = text[start:end]
    if kind == jwt.JwtTokenDetector.secret_type or signs.is_made_up(token):
        return False  # Most JSON Web Tokens have expired, or are meant to be public.
    if kind == aws.AWSKeyDetector.secret_type:
        is_in_signed_url = _SIGNED_URL.search(text, max(start - 20, 0), start)
        return bool(_AWS_KEY_ID.fullmatch(token)) and not is_in_signed_url
    if kind in _WEAK_KINDS and (among_samples or signs.is_public(text, start)):
        return False
    return not signs.is_mostly_words(token.rpartition("/")[2] if "://" in token else token)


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
            is_usable = bool(footer) and "..." not in body and "ENCRYPTED" not in body
            for piece in _KEY_MATERIAL.finditer(body):
                if footer or len(piece[0]) >= 40:
                    is_sure = is_usable and len(set(piece[0])) > 5
                    yield Credential(header.end() + piece.start(), PRIVATE_KEY, piece[0], is_sure)


def _url_passwords(text: str) -> Iterator[Credential]:
    for match in _matches(basic_auth.BasicAuthDetector.denylist[0], text):
        if len(value := match[1]) >= _MIN_LENGTH and signs.may_be_secret(value):
            is_long = len(value) >= _SURE_LENGTH_IN_URL
            is_remote = not _LOCAL_HOST.match(text, match.end())
            is_sure = is_long and is_remote and signs.is_random(value)
            yield Credential(match.start(1), "Password in a URL", value, is_sure)


def _assignments(path: str, text: str) -> Iterator[Credential]:
    name = path.rpartition("/")[2]
    is_script = _SCRIPT.search(name)
    unquoted = is_script or ".env" in name or determine_file_type(path) in _UNQUOTED
    # In lower case with every offset kept, which is several times faster than ignoring case.
    lowered = text.encode("latin-1", "replace").lower().decode("latin-1")
    for match in _ASSIGNMENT.finditer(lowered):
        value = text[match.start("value") : match.end("value")]
        if not (match["quote"] or unquoted) or not signs.may_be_secret(value):
            continue
        if is_script and match["quote"] != "'" and not _SCRIPT_VALUE.fullmatch(value):
            continue
        before = lowered[max(match.start() - 20, 0) : match.start()]
        holds_secret = signs.names_a_secret(before, match["suffix"])
        if len(value) >= _SURE_LENGTH and signs.is_random(value):
            is_sure = holds_secret and signs.is_usable(value)
            is_sure = is_sure and not signs.is_public(text, match.start())
            if holds_secret or not match["vague"]:
                yield Credential(match.start(), "Password or Key", value, is_sure)
        elif holds_secret and not match["vague"]:
            yield Credential(match.start(), "Password or Key", value, is_sure=False)
