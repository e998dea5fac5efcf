"""Signs, in a value, its name and its file, that tell a live credential from a sample or a name."""

import base64
import re
import string

_SAMPLE_PATH = re.compile(
    r"(?<![a-z])(?:(?:unit|conf)?test(?:s|ing|data|utils?|suite|cases?|certs?)?|specs?|e2e|fixtures?"
    r"|mocks?|fakes?|dummy|stubs?|snap(?:shots?)?|cassettes?|examples?|samples?|demos?|tutorials?"
    r"|docs?|documentation|bench(?:es|marks?)?|fuzz|stories|devcontainer"
    r"|(?:local|dev)[-_]?(?:dev|env|environment)(?=/))(?![a-z])"
    r"|\.(?:mdx?|rst|adoc|dist|template)$|(?:^|/)ci/[^/]*values\.yaml$"
)
# Java's `com/example/` is a package's name, whatever the code is for.
_JAVA_PACKAGE = re.compile(r"\b(?:com|org)/example/(?:demo/)?")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_RUST_TESTS = re.compile(r"#\[cfg\(test\)]\s*+mod \w+ \{|#\[(?:\w+::)?test]")

_SECRET_SUFFIX = re.compile(
    r"(?:_?(?:access|key|base|token|secret|value|string|prod(?:uction)?|live|staging|v?\d++))*+_?"
)
_OTHER_PREFIX = re.compile(
    r"(?:existing|pull|public|publickey|publishable|hashed|encrypted|sealed|page|next|continuation"
    r"|sync|csrf|xsrf|verification|test|fake|dummy|mock|example|sample|checksum/)[_-]?$"
)
_OTHER_SUFFIX = re.compile(
    r"name|ref|path|file|dir|ur[il]|arn|env|var|header|field|param|label|hint|text|message|prompt"
    r"|pattern|regex|format|hash|algo|type|version|length|policy|prefix|class|(?:_at|id|date)$"
)
_PUBLIC = re.compile(
    r"algolia|docsearch|indexName|firebase|authDomain|current_key|GCM_SENDER|maps\.google"
    r"|NEXT_PUBLIC_|VITE_|REACT_APP_|posthog|mixpanel|amplitude|bugsnag|cf-beacon",
    re.IGNORECASE,
)
_NOT_USABLE = re.compile(
    r"p[ku]b?[_.-]|phc_|0x|eyJ|AIza|sha\d+[:-]|django-insecure|[a-z]+:|.{200}|.*\.\.\."
)

_MADE_UP = re.compile(
    r"(?i:example|sample|dummy|change.?me|placeholder|redacted|xxxxx)"
    r"|[Ff]ake|FAKE|(?<![a-z])(?:test|your)|Test|Your|(?<![A-Z])(?:TEST|YOUR)"
)
_SEQUENCES = frozenset(
    row[start : start + 7]
    for row in (string.ascii_lowercase, "01234567890", "qwertyuiop")
    for start in range(len(row) - 6)
)
_NOT_A_VALUE = re.compile(
    r"""
      [$<{(\[]\w*+(?:$|[$<{(\[.:>})\]]) | .*(?:\$\{\w+[}:]|\{\{|\{\w+}|<\w+>|://)  # a template
    | \$\([\w-]+\)?$ | %\(?\w+[%)] | [A-Za-z_][\w.]*+[(\[](?:\w*+[])][,;]?)?$ | ENC[(\[]  # code
    | (?:[a-z]++\d{0,3}\.){2,}[A-Z][\w.$]*+$  # a class
    | .*(?:\[\^?(?:A-Z|a-z|0-9)|\\[dws][+*{]|\(\?[=:!])  # a pattern
    | [~^=v]*\d+\.\d | \d{4}-\d\d-\d\d  # a version or a date
    | [.~]{0,2}/[a-z_.-]+/ | [\w./-]+\.(?:pem|key|json|txt|ya?ml|p12|jks)$  # a path
    | [A-Z]++\d{0,3}[A-Z]*+(?:_[A-Z]*+\d{0,4}[A-Z]*+)++$  # a variable
    | [a-z]++\d{0,4}[a-z]*+(?:[-_./:][a-z]*+\d{0,4}[a-z]*+)++$  # a resource
    """,
    re.VERBOSE,
)
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")
_LETTERS = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{4,}(?![a-z])")
_NOT_A_WORD = re.compile(r"[^aeiouy]{5}|^[^aeiouy]+$|^[a-f]+$|q[^u]|[jvxz][^aeiouyptc]", re.I)


def where_samples_start(path: str, text: str) -> int:
    """The offset from which the text is a test, an example or a document."""
    if _SAMPLE_PATH.search(_CAMEL_HUMP.sub("_", _JAVA_PACKAGE.sub("", path)).lower()):
        return 0
    tests = path.endswith(".rs") and _RUST_TESTS.search(text)
    return tests.start() if tests else len(text)


def names_a_secret(before: str, after: str) -> bool:
    """By what surrounds a word such as `secret`: `secretName` holds a name, and not a secret."""
    if _OTHER_PREFIX.search(before):
        return False
    return bool(_SECRET_SUFFIX.fullmatch(after)) or not _OTHER_SUFFIX.search(after)


def is_public(text: str, at: int) -> bool:
    """It is near the name of a service whose keys are sent to every browser."""
    return bool(_PUBLIC.search(text, max(at - 120, 0), at + 200))


def is_usable(value: str) -> bool:
    """It is not a public key, a hash, an encrypted value or a value that was cut short."""
    return not _NOT_USABLE.match(value)


def may_be_secret(value: str) -> bool:
    """For a value that only its context marks as a credential."""
    if not value.isascii() or len(set(value)) <= 5 or _NOT_A_VALUE.match(value):
        return False
    is_mixed = any(map(str.isdigit, value)) and any(map(str.isalpha, value))
    return is_random(value) or (is_mixed and not _MADE_UP.search(value))


def is_random(value: str) -> bool:
    if _BASE64.fullmatch(value) and (decoded := base64.b64decode(value)).isascii():
        value = decoded.decode() if decoded.decode().strip().isprintable() else value
    has_digit = any(map(str.isdigit, value))
    has_both_cases = value.lower() != value != value.upper()
    is_varied = len(set(value)) >= 8 and (has_digit or (has_both_cases and len(value) >= 20))
    return is_varied and not is_made_up(value) and not is_mostly_words(value)


def is_made_up(value: str) -> bool:
    lowered = value.lower()
    counts_up = any(lowered[at : at + 7] in _SEQUENCES for at in range(len(value) - 6))
    return counts_up or bool(_MADE_UP.search(value))


def is_mostly_words(value: str) -> bool:
    words = (word for word in _LETTERS.findall(value) if not _NOT_A_WORD.search(word))
    return sum(map(len, words)) >= 0.65 * sum(map(str.isalnum, value))
