"""Repositories, issues and pull requests, as callers write them."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationInfo

from cloud_agents.forge.records import PullRequest

_NAME = r"[A-Za-z0-9][\w-]{0,99}/(?!\.{1,2}(?![\w.-]))[\w.-]{1,100}"
_SITE = r"(?:https?|ssh)://[^/\s]+/|git@[\w.-]+:|(?:www\.)?github\.com/"
_REPOSITORY = re.compile(rf"({_SITE})?({_NAME})/?", re.ASCII)
_LINK = re.compile(rf"(https?://[\w.:-]+/)({_NAME})/(issues|pull)/(\d{{1,10}})\b", re.ASCII)
_SHORT = re.compile(rf"({_NAME})#(\d{{1,10}})", re.ASCII)
_CLOSES = re.compile(
    r"(?i)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +(\S{0,300}?)(?:#|/issues/)(\d{1,9})\b"
)
_BRANCH_ISSUE = re.compile(r"fix[/-]issue-(\d{1,9})")


def _is_on(site: str, host: str | None) -> bool:
    """The same name on another site is another repository. With no `host`, any site passes."""
    named = re.split("[:/]", re.split("//|@", site)[-1])[0].lower()
    return not host or named in (host, f"www.{host}", f"ssh.{host}")


def _repo_name(value: object, info: ValidationInfo) -> str:
    """The validation's context, if it has one, is the host that a URL must be on."""
    if isinstance(value, str) and (match := _REPOSITORY.fullmatch(value.strip())):
        if match[1] and not _is_on(match[1], info.context):
            raise ValueError(f"is not on {info.context}, where this agent works (GITHUB_API_URL)")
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


def parse_reference(
    text: str, kind: Literal["issues", "pull"], host: str | None
) -> Reference | None:
    """Read `owner/repo#42`, or the URL of an issue or pull request."""
    if match := _SHORT.fullmatch(text.strip()):
        return Reference(match[1], int(match[2]))
    return find_link(text, kind, host)


def find_link(text: str, kind: Literal["issues", "pull"], host: str | None) -> Reference | None:
    """The issue or pull request on `host` that the text links to, if it links to exactly one."""
    links = {
        Reference(name, int(number))
        for site, name, what, number in _LINK.findall(text)
        if what == kind and _is_on(site, host)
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
