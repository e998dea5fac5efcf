"""Reads commands from what people do on an issue or a pull request."""

import re
from collections.abc import Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token

from cloud_agents.forge.hidden_text import visible
from cloud_agents.forge.posted_findings import dismissal_in
from cloud_agents.forge.records import Comment
from cloud_agents.forge.tracker import Event, Item
from cloud_agents.pipeline.autopilot.state import Command, ItemState, Verb
from cloud_agents.text import clip

_MAX_CHARS = 8000
_POLITE = r"(?:(?:please|pls|can you|could you)\W+)*"
_FILLER = (
    r"(?:[\s,]+(?:this|it|the|issue|pr|pull request|work|working|on|now|again|please|thanks"
    r"|thank you|(?:when|once) (?:it is |it.s |ci is )?green))*"
)
_VERBS: dict[str, Verb] = {
    "fix": "fix",
    "review": "review",
    "re-review": "review",
    "revise": "revise",
    "merge": "merge",
    "retry": "retry",
    "try again": "retry",
    "continue": "retry",
    "resume": "retry",
}
_AGREED = r"(?:(?:lgtm|ok|okay|looks good|thanks)[,.!]? )?"
# "stop using floats" and "merge the two loops" are instructions, so these must stand alone.
_BARE = re.compile(rf"\W*{_AGREED}{_POLITE}({'|'.join(_VERBS)}){_FILLER}\W*", re.IGNORECASE)
# A stop that is missed costs more than one too many, so a reason may follow it.
_STOP = re.compile(
    rf"\W*{_POLITE}(?:stop|cancel|(?:don.?t|do not) merge){_FILLER}"
    r"(?: yet)? *(?:[^\w\s]+(?:\s|$)|\n|$)",
    re.IGNORECASE,
)
_ASSENT = re.compile(
    r"(?:[^\w~\"“']|\b(?:lgtm|ok|okay|yes|looks?|good|great|nice|fine|right|to me|approved|thanks"
    r"|thank you|please|so|now|then|hi|hey)\b)*",
    re.IGNORECASE,
)
_WITH_TEXT = re.compile(rf"\W*{_POLITE}(fix|revise)\b", re.IGNORECASE)
_THANKS = re.compile(r"(?:\W|thanks|thank you|thx|nice|great|good|work|job|lgtm)*", re.IGNORECASE)
_REVIEWS = ("changes_requested", "review_comment", "inline_comment")


def read_comment(body: str, account: str) -> tuple[Verb, str] | None:
    """None unless it mentions the account, outside quotes and code, and with more than thanks."""
    name = re.escape(account.removesuffix("[bot]"))
    mention = re.compile(rf"(?<![\w/@.-])@{name}(?:\[bot\])?(?![\w/-]|\.\w)", re.IGNORECASE)
    whole = visible(body).strip()
    paragraphs = _own_words(whole) if mention.search(whole) else []
    mentions = [found for paragraph in paragraphs for found in mention.finditer(paragraph)]
    if not mentions:
        return None
    if any(_STOP.match(found.string, found.end()) for found in mentions):
        return "stop", ""
    others = mention.sub("", whole)
    if re.search(r"\w", others) and _THANKS.fullmatch(others):
        return None
    first, shown = mentions[0], clip(whole, _MAX_CHARS)
    rest = first.string[first.end() :]
    if bare := _BARE.fullmatch(rest):
        verb = _VERBS[bare[1].lower()]
        if verb == "merge" and _is_qualified(first, paragraphs):
            return "instruct", shown
        is_alone = _BARE.fullmatch(mention.sub("", shown))
        return verb, shown if verb in ("fix", "revise") and not is_alone else ""
    begins = _WITH_TEXT.match(rest)
    return _VERBS[begins[1].lower()] if begins else "instruct", shown


def says_merge(event: Event, account: str) -> bool:
    is_valid = event.by_writer and event.kind != "review_dismissed"
    return is_valid and read_comment(event.text, account) == ("merge", "")


def _is_qualified(mention: re.Match[str], paragraphs: Sequence[str]) -> bool:
    """As in "when it is green, say @bot merge". A sentence that has ended qualifies nothing."""
    paragraph = mention.string
    before = re.split(r"[.!]\s", paragraph[: mention.start()])[-1]
    later = " ".join(paragraphs[paragraphs.index(paragraph) + 1 :])
    return "?" in paragraph[mention.end() :] or not _ASSENT.fullmatch(f"{before} {later}")


def _own_words(markdown: str) -> list[str]:
    """The paragraphs outside quotes and code blocks. A mention in a code span loses its @."""
    paragraphs, depth = [], 0
    for token in MarkdownIt().parse(markdown):
        depth += token.nesting if token.tag == "blockquote" else 0
        if token.type == "inline" and not depth:
            paragraphs.append("".join(map(_text, token.children or ())))
    return paragraphs


def _text(token: Token) -> str:
    if token.type.endswith("break"):
        return "\n"
    return token.content.replace("@", "") if token.type == "code_inline" else token.content


def event_id(item: Item, event: Event) -> str:
    """Unique across an issue and its pull request. A command has the id of its event."""
    return f"{item.number}-{event.id}"


def read_commands(
    state: ItemState, item: Item, events: Sequence[Event], *, account: str, label: str
) -> list[Command]:
    """From one item's new events. Whoever may remove the label or the assignee may stop it."""
    approvers = {event.actor for event in events if event.kind == "approved"}
    commands = []
    for event in events:
        meaning = _change(event, item, account, label) if not item.is_pull else None
        if not meaning and event.by_writer:
            meaning = _remark(state, event, item, account, event.actor in approvers)
        if meaning:
            commands.append(
                Command(
                    id=event_id(item, event),
                    verb=meaning[0],
                    text=meaning[1],
                    actor=event.actor,
                    at=event.at,
                    is_on_pull=item.is_pull,
                    commit=state.head if event.commit in ("", state.head) else "",
                )
            )
    return commands


def is_handed_over(item: Item, account: str, label: str) -> bool:
    return _has(item.labels, label) or _has(item.assignees, account)


def _change(event: Event, item: Item, account: str, label: str) -> tuple[Verb, str] | None:
    is_ours = _has([event.text], label if "labeled" in event.kind else account)
    if event.kind in ("unlabeled", "unassigned") and is_ours:
        return "stop", ""
    starts = event.kind == "reopened" or (event.kind in ("labeled", "assigned") and is_ours)
    if starts and event.by_writer and is_handed_over(item, account, label):
        return "start", ""
    return None


def _remark(
    state: ItemState, event: Event, item: Item, account: str, has_approved: bool
) -> tuple[Verb, str] | None:
    if event.kind == "review_dismissed":
        return "dismiss", ""
    if event.kind not in ("comment", "approved", *_REVIEWS):
        return None
    if item.is_pull and dismissal_in(Comment(event.actor, event.text, trusted=True)):
        return "dismiss", ""
    if command := read_comment(event.text, account):
        return command
    # Remarks that come with an approval ask for nothing.
    asks = event.kind == "changes_requested" or (event.kind in _REVIEWS and not has_approved)
    if asks and not state.is_pull:
        return "answer" if state.question else "instruct", ""
    if state.is_pull and event.kind == "inline_comment":
        return "answer", ""
    is_answer = state.question and event.kind == "comment"
    return ("answer", clip(visible(event.text), _MAX_CHARS)) if is_answer else None


def _has(names: Sequence[str], name: str) -> bool:
    return name.casefold() in map(str.casefold, names)
