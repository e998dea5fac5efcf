"""Nothing that a release offered has gone or changed. Additions are allowed."""

import json

import pytest

from compatibility import RELEASES
from compatibility.compare import breaks
from compatibility.surface import SECTIONS

SLOW = {"signals"}


@pytest.mark.parametrize(
    "section", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in SECTIONS]
)
@pytest.mark.slow
def test_what_each_release_offered_is_still_there(section, tmp_path, model):
    today = {section: SECTIONS[section](tmp_path, model)}

    found = []
    for release in RELEASES:
        recorded = json.loads((release / "surface.json").read_text("utf-8"))
        if section in recorded:
            found += breaks({section: recorded[section]}, today, release.name)
    assert not found, "\n".join(["This breaks programs written against a release:", *found])


def test_every_recorded_section_is_checked():
    assert RELEASES
    for release in RELEASES:
        assert json.loads((release / "surface.json").read_text("utf-8")).keys() <= SECTIONS.keys()
