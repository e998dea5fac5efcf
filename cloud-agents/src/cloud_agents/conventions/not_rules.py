"""Tells greetings, set-up steps and the like from rules that a change can be judged by.

A passage is left out only on a sign that it is not a rule. The signs are English words, so text in
another language stays.
"""

import re

from cloud_agents.conventions.markdown import Passage
from cloud_agents.conventions.rules import Rule


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w)(?:{pattern})(?!\w)", re.IGNORECASE)


_RULES, _SET_UP, _PROCESS, _DESCRIPTION = "rules", "set-up", "project process", "description"
_STORY_CHARS = 160
_ONLY_RULES = re.compile("convention|style|rules|standards|guidelines", re.IGNORECASE)
_RULE_HEADING = _words(
    r"style|conventions?|rules?|standards?|patterns?|practices|principles|constraints|naming"
    r"|requirements of|checklist|gotchas|pitfalls|reminders|(?:code|coding|test\w*) guidelines"
    r"|(?:writing|adding) \w+|quality|compatibility|never|always|don.ts?|do not"
)
_SECTIONS = {
    _SET_UP: _words(
        r"set(?:ting)?[ -]?up|install(?:ation|ing)?|prerequisites?|getting started|get started"
        r"|quick ?start|(?:dev\w*|local|your) environment|cloning|forking|commands|troubleshooting"
        r"|(?:running|building|run|build) (?:the|from|locally|inside|tests)|debugging|profiling"
        r"|^building$|^build$|local (?:development|testing)|code signing"
    ),
    _PROCESS: _words(
        r"^releas(?:es?|ing)(?! notes?)|release (?:process|steps|procedure)|a (?:new )?release"
        r"|^publishing|code of conduct|^licen[cs](?:e|ing)$|license agreement|cla|community"
        r"|(?:report|submit|fil|open)\w* (?:an? )?(?:bugs?|issues?|feedback|security)|bug reports?"
        r"|feature requests?|(?:suggest|request)\w* (?:an? )?(?:features?|enhancements?)|triage"
        r"|questions?|getting help|need help|get help|ways to \w+|contact|sponsor\w*|thank\w*"
        r"|acknowledge?ments?|credits|recognition|joining|governance|issue labels|stale|^issues$"
        r"|backport\w*|finding \w+|types of contributions|table of contents|^contents$"
    ),
    _DESCRIPTION: _words(
        r"overview|(?:project|repo\w*|directory|folder|package|crate) (?:structure|layout)"
        r"|key (?:\w+ )?files|tech\w* stack|^(?:\w+ )?resources$|^references$|further reading"
    ),
}
_GREETING = _words(
    r"^(?:thanks|thank you|welcome|hello|hi there|first off|happy \w+ing|good luck)"
    r"|thank(?:s| you) for|we(?:.re| are) (?:\w+ )?(?:glad|happy|excited|thrilled|grateful)"
    r"|we(?:.d| would)? (?:\w+ )?(?:love|welcome|appreciate)"
    r"|(?:are|is) (?:\w+ )?(?:welcome|appreciated)"
    r"|this (?:file|document|guide|page) (?:provides|contains|describes|outlines|explains|will)"
)
_STEP = _words(
    r"^(?:(?:first|then|next|now|finally|please),? )?(?:"
    r"(?:fork|clone) (?:the|this|your|it|and)(?: \S+){0,2} ?(?:repo\w*|project|fork|locally)"
    r"|install (?:the|all|dev\w*|dependencies)|activate (?:the|your)|create a virtual ?env\w*"
    r"|create a (?:new |feature |topic )?branch|(?:commit|make) your changes(?=\W*$| and push)"
    r"|push (?:to )?(?:your|the) (?:\w+ )?(?:branch|fork|changes)"
    r"|(?:open|submit|create) a (?:pull request|PR))"
)
_PROGRAM = (
    r"(?:\$ )?(?:git|cd|pip3?|python3?|uvx?|npm|npx|pnpm|yarn|bun|cargo|make|just|docker|brew|sudo"
    r"|poetry|tox|nox|pytest|pre-commit|go|mvn|bundle|\./[\w./-]+)(?![\w.-])"
)
_COMMAND = re.compile(
    rf"(?:[^`\n]{{0,50}}: |Run )?`{_PROGRAM}[^`\n]*`(?:(?::| [-(#|\u2013\u2014]).*|\.)?"
)
_SET_UP_WORDS = _words(
    r"install\w*|download|clone|fork|activate|virtual ?env\w*|^(?:run|copy|start)"
)
_ENGLISH = _words("the|and|that|with")
_PEOPLE = _words(
    r"(?:open|file|create|opening|filing) (?:an?|a new) (?:\w+ )?(?:issue|discussion)|issue tracker"
    r"|discord|slack|mailing list|stack ?overflow|code of conduct|good first issue|help wanted"
    r"|feel free|reach out|let us know|license agreement|you agree|maintainers? will|we.ll|we will"
)
_HOW_TO = _words(r"you (?:can|may|might|could)|you.ll|you will|^to \w+ [^.]*(?:run|use)")
_DEMAND = _words(
    r"must|shall|never|always|should(?:n.t)?|do not|don.t(?! (?:hesitate|worry|have|know|need))"
    r"|avoid|prefer(?:red)?|forbidden|prohibited|banned|not (?:allowed|permitted|accepted)|may not"
    r"|ha(?:s|ve) to|instead of|rather than|mandatory|(?:are|is) (?:required|pinned)|ensure"
    r"|make sure|be sure|remember to|keep|only use|(?<=\S )only|needs? (?:an?|tests?)|requires? an?"
    r"|(?:add|write|include|update|with)s? (?:\w+ ){0,3}(?:tests?|changelog|docs|documentation)"
    r"|(?:go|goes|belongs?|lives?) (?:in|under)|^no|^pin|not `|, not|^(?:every|each|all new)"
    r"|^(?:use|update|put|name|document|regenerate)|before (?:you )?(?:commit|push|submit|open)\w*"
)
_CODE = _words(
    r"code(?! of conduct)|tests?|functions?|methods?|class(?:es)?|modules?|imports?|apis?|files?"
    r"|dependenc(?:y|ies)|lock\w*|secrets?|credentials|keys?|tokens?|changelog|docstrings?|types?"
    r"|commit(?:ted)?|edit|migrations?|variables?|headers?|call|log|hard-?code\w*|schemas?"
    r"|breaking|deprecat\w+|bump\w*"
)
_STRONG = _words(r"must|never|always|do not|don.t(?! (?:hesitate|worry|have|know|need))|avoid")
_POINTER = re.compile(r"(?:@?[\w./-]+\.(?:mdc?|rst|txt)\s*)+")


def why_not_a_rule(passage: Passage, *, background: bool) -> str | None:
    """`background` is for a guide such as CONTRIBUTING.md, where most passages are not rules."""
    if _POINTER.fullmatch(passage.prose):
        return "link"
    if _is_foreign(passage.prose):
        return None
    return _in_a_guide(passage) if background else _in_a_rule_file(passage)


def reads_as_a_rule(rule: Rule) -> bool:
    """Its words, heading or file say that it is one. Others that were kept mostly describe."""
    if _ONLY_RULES.search(rule.source.rpartition("/")[2]) or _is_foreign(rule.text):
        return True
    return bool(rule.key.isdigit() or _DEMAND.search(rule.text) or _RULE_HEADING.search(rule.topic))


def _in_a_rule_file(passage: Passage) -> str | None:
    text, section = passage.prose, _section(passage)
    if _demands(passage) or (passage.numbered and _ONLY_RULES.search(passage.rule.source)):
        return None
    is_step = _STEP.search(text) or _COMMAND.fullmatch(text)
    if passage.numbered:
        return _SET_UP if section == _SET_UP and (is_step or _SET_UP_WORDS.match(text)) else None
    if section == _SET_UP and (is_step or _SET_UP_WORDS.search(text) or _shows_a_command(passage)):
        return _SET_UP
    if _GREETING.search(text):
        return "greeting"
    if is_step and section != _RULES:
        return _SET_UP
    if section == _PROCESS and not (_CODE.search(text) or "`" in text):
        return _PROCESS
    return _DESCRIPTION if section == _DESCRIPTION and _is_inventory(text) else None


def _in_a_guide(passage: Passage) -> str | None:
    text, section = passage.prose, _section(passage)
    if _demands(passage) and _is_about_code(f"{passage.lead_in}\n{text}", section):
        return None
    if _GREETING.search(text) and (section != _RULES or not _CODE.search(text)):
        return "greeting"
    if section == _RULES:
        return None
    if section == _DESCRIPTION and _CODE.search(text) and not _is_inventory(text):
        return None
    if section:
        return section
    if _STEP.search(text) or _COMMAND.fullmatch(text):
        return _SET_UP
    if _PEOPLE.search(text):
        return _PROCESS
    if _HOW_TO.search(text) or _HOW_TO.search(passage.lead_in) or _shows_a_command(passage):
        return _SET_UP
    is_story = len(text) > _STORY_CHARS and not passage.numbered and _ENGLISH.search(text)
    return _DESCRIPTION if is_story and not (_CODE.search(text) or "`" in text) else None


def _demands(passage: Passage) -> bool:
    return bool(_DEMAND.search(passage.prose) or _DEMAND.search(passage.lead_in))


def _section(passage: Passage) -> str | None:
    """What the nearest heading that says so is about."""
    for heading in reversed(passage.headings):
        if _RULE_HEADING.search(heading):
            return _RULES
        if kind := next((kind for kind, words in _SECTIONS.items() if words.search(heading)), None):
            return kind
    return None


def _is_about_code(text: str, section: str | None) -> bool:
    """Whether a demand is on the change, and not on its author's machine or manners."""
    if section in (None, _RULES, _DESCRIPTION):
        return bool(_CODE.search(text) or "`" in text) or not (
            _PEOPLE.search(text) or _GREETING.search(text)
        )
    if section == _SET_UP and _STRONG.search(text):
        return "install" not in text.lower() or bool(_CODE.search(text))
    return bool(_CODE.search(text)) and not _PEOPLE.search(text)


def _shows_a_command(passage: Passage) -> bool:
    code = passage.rule.text.removeprefix(passage.prose).strip().splitlines()
    return len(passage.prose) < 200 and any(re.match(_PROGRAM, line) for line in code)


def _is_inventory(text: str) -> bool:
    """An entry in a list of folders or tools."""
    return bool(re.match(r"`[^`]+`(?::| [-|\u2013\u2014] | in `)", text)) and "\n" not in text


def _is_foreign(text: str) -> bool:
    return sum(letter.isalpha() and not letter.isascii() for letter in text) >= 2
