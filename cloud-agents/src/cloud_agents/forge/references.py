"""Repositories, issues and pull requests, as callers write them."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationInfo

from cloud_agents.forge.records import PullRequest, Site

LinkKind = Literal["issues", "pull"]

_NAME = r"[A-Za-z0-9][\w-]{0,99}/(?!\.{1,2}(?![\w.-]))[\w.-]{1,100}"
_SITE = r"(?:https?|ssh)://[^/\s]+/|git@[\w.-]+:|(?:www\.)?github\.com/"
_REPOSITORY = re.compile(rf"({_SITE})?({_NAME})/?", re.ASCII)
_LINK = re.compile(rf"(https?://[\w.:-]+/)({_NAME})/([a-z_]+)/(\d{{1,10}})\b", re.ASCII)
_SHORT = re.compile(rf"({_NAME})#(\d{{1,10}})", re.ASCII)
_CLOSES = re.compile(
    r"(?i)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +(\S{0,300}?)(?:#|/issues/)(\d{1,9})\b"
)
_BRANCH_ISSUE = re.compile(r"fix[/-]issue-(\d{1,9})")


def _is_on(start: str, site: Site) -> bool:
    """The same name on another site is another repository."""
    named = re.split("[:/]", re.split("//|@", start)[-1])[0].lower()
    return not site.host or named in (site.host, f"www.{site.host}", f"ssh.{site.host}")


def _without_root(text: str, site: Site) -> str:
    return re.sub(rf"(://[\w.:-]+){re.escape(site.root)}/", r"\1/", text) if site.root else text


def _repo_name(value: object, info: ValidationInfo) -> str:
    """The validation's context, if it has one, is the `Site` that a URL must be on."""
    site = info.context or Site()
    if isinstance(value, str) and (
        match := _REPOSITORY.fullmatch(_without_root(value.strip(), site))
    ):
        if match[1] and not _is_on(match[1], site):
            raise ValueError(f"is not on {site.host}, where this agent works ({site.setting})")
        name = match[2].removesuffix(".git")
        if re.fullmatch(_NAME, name, re.ASCII):
            return name
    raise ValueError("must be owner/repo, or the repository's URL")


def _number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number, such as 57")
    return value.strip().removeprefix("#") if isinstance(value, str) else value


def _commit(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


RepoName = Annotated[str, BeforeValidator(_repo_name), Field(examples=["acme/api"])]
Number = Annotated[int, Field(gt=0, lt=2**31), BeforeValidator(_number)]
Sha = Annotated[str, Field(pattern=r"^[0-9a-f]{7,64}$"), BeforeValidator(_commit)]


@dataclass(frozen=True)
class Reference:
    repo_name: str
    number: int

    def __str__(self) -> str:
        return f"{self.repo_name}#{self.number}"


def parse_reference(text: str, kind: LinkKind, site: Site) -> Reference | None:
    """Read `owner/repo#42`, or the URL of an issue or pull request."""
    if match := _SHORT.fullmatch(text.strip()):
        return Reference(match[1], int(match[2]))
    return find_link(text, kind, site)


def find_link(text: str, kind: LinkKind, site: Site) -> Reference | None:
    """The issue or pull request on `site` that the text links to, if it links to exactly one."""
    links = {
        Reference(name, int(number))
        for start, name, what, number in _LINK.findall(_without_root(text, site))
        if what == (site.pulls if kind == "pull" else kind) and _is_on(start, site)
    }
    return links.pop() if len(links) == 1 else None


def closed_by(body: str, repo_name: str = "") -> list[int]:
    """The issues of its own repository that a pull request's body says it fixes."""
    return [
        int(number)
        for place, number in _CLOSES.findall(body)
        if not place or f"/{place.lower()}".endswith(f"/{repo_name.lower()}")
    ]


def linked_issues(pull: PullRequest, repo_name: str) -> list[int]:
    named = _BRANCH_ISSUE.fullmatch(pull.head_branch)
    own = [int(named[1])] if named else []
    return list(dict.fromkeys([*own, *closed_by(pull.body, repo_name)]))
