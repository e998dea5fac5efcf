"""The comparison refuses each kind of break, and allows each kind of addition."""

from typing import Literal

import pytest
from pydantic import BaseModel, Field, create_model

from compatibility.compare import breaks, schema_fields, value_fields


class Files(BaseModel):
    read: list[str]


class RenamedFiles(BaseModel):
    """Another description."""

    read: list[str]


class CountedFiles(BaseModel):
    read: list[int]


FIELDS = {
    "number": (int, Field(ge=1)),
    "post": (bool, False),
    "note": (str | None, None),
    "status": (Literal["passed", "failed"], ...),
    "files": (Files, ...),
}


def after(side, **changes):
    """What breaks when an input or output changes. None removes a field."""

    def surface(fields):
        model = create_model("Model", **{name: field for name, field in fields.items() if field})
        return {side: schema_fields(model.model_json_schema())}

    return breaks(surface(FIELDS), surface(FIELDS | changes))


@pytest.mark.parametrize(
    ("side", "changes", "reported"),
    [
        ("input", {"post": None}, "post is gone"),
        ("input", {"post": (bool, True)}, "post: default was False, is True"),
        ("input", {"branch": (str, ...)}, "branch is new and required"),
        ("input", {"note": (str | None, ...)}, "note: required"),
        ("input", {"note": (str, None)}, "note: types"),
        ("input", {"note": (str | None, Field(None, max_length=9))}, "note: maxLength"),
        ("input", {"number": (int, Field(ge=2))}, "number: minimum"),
        ("input", {"status": (Literal["passed"], ...)}, "status: values"),
        ("output", {"note": None}, "note is gone"),
        ("output", {"status": (Literal["passed", "failed", "flaky"], ...)}, "status: values"),
        ("output", {"status": (str, ...)}, "status: values"),
        ("output", {"number": (int | None, ...)}, "number: types"),
        ("output", {"number": (int, 1)}, "number: required"),
        ("output", {"files": (CountedFiles, ...)}, "files.read.[]: types"),
    ],
)
def test_a_breaking_change_to_a_schema_is_reported(side, changes, reported):
    [line] = after(side, **changes)
    assert line.startswith(f"{side} > {reported}")


@pytest.mark.parametrize(
    ("side", "changes"),
    [
        ("input", {"attempts": (int, 1)}),
        ("input", {"more": (Files | None, None)}),
        ("input", {"number": (int | str, ...)}),
        ("input", {"status": (Literal["passed", "failed", "flaky"], ...)}),
        ("output", {"cost": (float, ...)}),
        ("output", {"files": (RenamedFiles, ...)}),
    ],
)
def test_an_addition_or_a_new_description_is_allowed(side, changes):
    assert after(side, **changes) == []


def test_output_may_gain_keys_but_not_lose_or_retype_them():
    old = value_fields({"pull": {"number": 1}, "tests": [{"label": "base"}]})
    more = value_fields({"pull": {"number": 2, "url": ""}, "tests": [{"label": "", "failed": 0}]})
    changed = value_fields({"pull": {"number": "1"}, "tests": [{"name": "base"}]})

    assert breaks(old, more) == []
    assert breaks(old, changed) == [
        "pull.number: was 'number', is 'string'",
        "tests.[].label is gone",
    ]


def test_a_lost_name_or_another_exit_code_is_reported():
    old = {"doors": ["revka", "mcp"], "fix": {"exit code": 3}, "doctor": {}}
    new = {"doors": ["mcp", "webhook"], "fix": {"exit code": 1}, "watch": {}}

    assert breaks(old, new) == [
        "doors: 'revka' is gone",
        "fix > exit code: was 3, is 1",
        "doctor is gone",
    ]
