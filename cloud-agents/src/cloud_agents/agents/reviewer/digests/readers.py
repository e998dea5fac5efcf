"""Strict readers. Each raises ValueError for foreign text, or text that could be read two ways."""

import json
import re
import tomllib
from dataclasses import dataclass
from typing import Any

import yaml

_MAX_DEPTH = 40
_STRING_OR_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*+"?)|,(?=\s*+[]}])')
_NOT_A_STRING = re.compile(r"(?i:true|false|null|~|[-+]?\d[\da-fox_]*+(?:\.\d*+(?:e[-+]?\d+)?)?|)")
_DEEP_TOML_KEY = re.compile(
    r"""(?:^|[{,])[ \t]*+\[{0,2}"""
    r"""(?:[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.){20}""",
    re.MULTILINE,
)
_YARN_WORD = r'"(?:[^"\\]|\\.)*+"|[^\s",:#][^\s",:]*+'
_YARN_HEADING = re.compile(rf"((?:{_YARN_WORD})(?:, (?:{_YARN_WORD}))*+):")
_YARN_FIELD = re.compile(rf'({_YARN_WORD}) ({_YARN_WORD}|"[^"]*")')
_GO_SUM = re.compile(r"([\w.~/!+-]+) (v[\w.+-]+)(/go\.mod)? (h1:[A-Za-z0-9+/]{43}=)", re.ASCII)


@dataclass(frozen=True)
class Unquoted:
    """A number, boolean or null in YAML, as it was written: version 1.10 is not 1.1."""

    text: str

    def __str__(self) -> str:
        return self.text


def read_json(text: str) -> Any:
    return json.loads(text, object_pairs_hook=_mapping)


def read_json_with_last_commas(text: str) -> Any:
    return read_json(_STRING_OR_LAST_COMMA.sub(lambda match: match[1] or "", text))


def read_toml(text: str) -> Any:
    if _DEEP_TOML_KEY.search(text):  # tomllib takes quadratic time and memory over a dotted key.
        raise ValueError("nested too deeply")
    return tomllib.loads(text)


def read_yaml(text: str) -> Any:
    """One document with no alias or tag. Built from events, which is several times faster."""
    stack: list[list[Any]] = [[]]
    try:
        for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            if isinstance(event, yaml.ScalarEvent) and not event.tag:
                unquoted = not event.style and _NOT_A_STRING.fullmatch(event.value)
                stack[-1].append(Unquoted(event.value) if unquoted else event.value)
            elif isinstance(event, yaml.CollectionStartEvent) and not event.tag:
                stack.append([])
            elif isinstance(event, yaml.CollectionEndEvent):
                items = stack.pop()
                is_list = isinstance(event, yaml.SequenceEndEvent)
                stack[-1].append(items if is_list else _yaml_mapping(items))
            elif isinstance(event, yaml.NodeEvent):
                raise ValueError("an alias or a tag")
            if len(stack) > _MAX_DEPTH:
                raise ValueError("nested too deeply")
    except yaml.YAMLError as error:
        raise ValueError("not YAML") from error
    (document,) = stack[0]
    return document


def read_yarn(text: str) -> Any:
    """Yarn 2 and later write YAML. Yarn 1 has a format of its own."""
    if re.search(r"^__metadata:", text, re.MULTILINE):
        return read_yaml(text)
    stack: list[dict[str, Any]] = [{}]
    for line in text.split("\n"):
        content = line.strip(" \r")
        if not content or content.startswith("#"):
            continue
        depth, odd = divmod(len(line) - len(line.lstrip(" ")), 2)
        if odd or depth >= len(stack):
            raise ValueError("wrongly indented")
        del stack[depth + 1 :]
        parent = stack[-1]
        value: Any
        if heading := _YARN_HEADING.fullmatch(content):
            key, value = ", ".join(map(_unquote, re.findall(_YARN_WORD, heading[1]))), {}
            stack.append(value)
        elif depth and (field := _YARN_FIELD.fullmatch(content)):
            key, value = _unquote(field[1]), _unquote(field[2])
        elif depth and content.startswith("integrity sha"):
            key, _, value = content.partition(" ")
        else:
            raise ValueError("not a line of yarn.lock")
        if key in parent:
            raise ValueError("a repeated key")
        parent[key] = value
    return stack[0]


def read_go_sum(text: str) -> Any:
    modules: dict[str, dict[str, Any]] = {}
    for line in filter(None, text.replace("\r\n", "\n").split("\n")):
        if not (match := _GO_SUM.fullmatch(line)):
            raise ValueError("not a line of go.sum")
        module = modules.setdefault(f"{match[1]}@{match[2]}", {"hashes": [], "go.mod-only": True})
        module["hashes"].append([match[3], match[4]])
        module["go.mod-only"] &= bool(match[3])
    return modules


def _unquote(text: str) -> str:
    if not text.startswith('"'):
        return text
    return str(json.loads(text)) if "\\" in text else text[1:-1]


def _yaml_mapping(items: list[Any]) -> dict[str, Any]:
    keys = items[::2]
    if not all(isinstance(key, str | Unquoted) for key in keys):
        raise ValueError("a key that is not text")
    return _mapping(list(zip(map(str, keys), items[1::2], strict=True)))


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("a repeated key")
    return mapping
