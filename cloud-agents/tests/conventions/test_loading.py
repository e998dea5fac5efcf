import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloud_agents.conventions.loading import load_rulebook
from cloud_agents.conventions.selection import rule_row, select_rules

RULE = "- Never call zebra().\n"


def load(files, *changed, disabled=(), listed=True):
    async def read(path):
        return files[path].encode() if path in files else None

    return asyncio.run(load_rulebook(files if listed else (), read, changed, disabled))


def applies(files, path):
    book = load(files, path, "web/other.js", "api/other.py")
    return any("zebra" in rule.text for rule in book.applying_to([path]))


def test_the_nearest_file_comes_first_and_the_usual_names_need_no_listing():
    names = ["a/b/GEMINI.md", "a/CLAUDE.md", ".claude/CLAUDE.md", "docs/CONTRIBUTING.rst"]
    files = {name: f"- Never skip {name}" for name in [*names, "c/CLAUDE.md"]}
    assert [rule.source for rule in load(files, "a/b/c.py", listed=False).own] == names


@pytest.mark.parametrize(
    ("file", "matter", "inside", "outside"),
    [
        (".github/instructions/a/b.instructions.md", 'applyTo: "**/*.ts, **/*.py"', "a.py", "a.go"),
        (".cursor/rules/a.mdc", "description:\nglobs: *.py,src/**/*.{c,h}", "src/a/b.h", "b.h"),
        (".cursor/rules/a.mdc", 'globs: ["app/[id]/*", "*.c"] # why', "app/[id]/a.ts", "app/a.ts"),
        ("web/.cursor/rules/a.mdc", "globs: *.js", "web/a/b.js", "b.js"),
        ("web/.cursor/rules/a.mdc", "globs: *.js\nalwaysApply: true", "web/a.css", "a.css"),
        (".claude/rules/a.md", "paths:\n  - './src/**'\n  - '!*.md'", "src/a.py", "src/a.md"),
        (".github/instructions/a.instructions.md", "excludeAgent: [code-review]", None, "a.py"),
        (".cursor/rules/a.mdc", "globs:\nalwaysApply: false", None, "a.py"),
    ],
)
def test_a_file_applies_where_its_front_matter_says(file, matter, inside, outside):
    files = {file: f"\ufeff---\n{matter}\n---\n{RULE}".replace("\n", "\r\n")}
    assert not inside or applies(files, inside)
    assert not applies(files, outside)


@pytest.mark.parametrize(
    ("text", "followed"),
    [
        ("@../docs/a.md", True),
        ("Follow `docs/a.md`.", True),
        ("## Coding standards\n- [Python](../docs/a.md#top)", True),
        ("Enforce [this][a].\n\n[a]: /docs/a.md", True),
        ("Obey the rules in `docs/`.", True),
        ("[문서](../docs/a.md)를 따르세요.", True),
        ("The [parser](../docs/a.md) is fast.", False),
        ("Do not follow `docs/a.md`.", False),
        ("```\n@../docs/a.md\n```", False),
    ],
)
def test_a_file_that_the_reader_is_sent_to_has_the_senders_scope(text, followed):
    files = {"web/CLAUDE.md": text, "docs/a.md": RULE}
    assert (applies(files, "web/a.js"), applies(files, "a.js")) == (followed, False)


def test_a_file_linked_from_two_folders_applies_in_both_and_an_index_widens_nothing():
    files = {
        "AGENTS.md": "Follow [the rules](web/AGENTS.md).",
        "web/AGENTS.md": "@../a.md",
        "api/AGENTS.md": "@../a.md",
        "a.md": "@b.md",
        "b.md": f"@a.md\n\n{RULE}",
    }
    assert [applies(files, path) for path in ("web/a", "api/a", "a")] == [True, True, False]


def test_links_that_are_broken_or_past_the_limit_are_named():
    files = {f"{n}.md": f"@{n + 1}.md" for n in range(9)} | {"CLAUDE.md": "@0.md @gone.md"}
    too_deep, broken = load(files, "a.py").warnings
    assert "5.md" in too_deep
    assert "gone.md (in CLAUDE.md)" in broken


def test_a_copy_adds_no_rule_and_its_ids_still_work():
    files = {"AGENTS.md": "# Agents\n1. Be brief.", "CLAUDE.md": "# Claude\n1. Be brief."}
    book = load(files, "a.py")
    assert book.own == [book.cited("CLAUDE.md#1", "a.py")]
    assert not load(files, "a.py", disabled=["AGENTS.md#1"]).own


def test_set_up_steps_and_greetings_are_counted_and_rules_among_them_stay():
    text = (
        "Welcome!\n\n## Setup\n1. Fork the repository.\n2. Never commit `.env`.\n\n"
        "- 금액은 정수로 저장합니다.\n## Money\nPrices are in cents.\n"
    )
    book = load({"CONTRIBUTING.md": text}, "a.py")
    assert [rule.text[:6] for rule in book.own] == ["Never ", "금액은 정수", "Prices"]
    assert (book.own[0].id, book.not_rules) == ("CONTRIBUTING.md#2", {"CONTRIBUTING.md": 2})
    assert load({"CONVENTIONS.md": text}, "a.py").not_rules == {"CONVENTIONS.md": 1}


def test_restructured_text_is_read():
    text = (
        "Setup\n=====\n\nRun::\n\n    # now\n    make\n\n.. _a:\n\nStyle\n~~~~~\n\n#. No ``eval``."
    )
    (rule,) = load({"CONTRIBUTING.rst": text}, "a.py").own
    assert (rule.key, rule.topic, rule.text) == ("1", "Style", "No `eval`.")


def test_rules_are_turned_off_by_id_or_source_and_a_wrong_name_is_a_warning():
    files = {"AGENTS.md": RULE, "web/AGENTS.md": "1. For another change."}
    book = load(files, "a.py", disabled=["bundled#2", "AGENTS.md", "web/AGENTS.md#1", "bundled#99"])
    assert (len(book.rules), len(book.disabled), book.cited("bundled#2", "a.py")) == (11, 2, None)
    assert ["bundled#99" in warning for warning in book.warnings] == [True]
    assert not load({}, "a.py", disabled=["bundled"]).rules


def test_near_rules_and_bundled_ones_beat_a_guide_that_shares_more_words():
    guide = "".join(f"- Never round invoice total {n}.\n" for n in range(200))
    book = load({"CONTRIBUTING.md": guide, "CLAUDE.md": "- Be brief.", "a/AGENTS.md": RULE}, "a/b")
    chosen = select_rules(book.applying_to(["a/b"]), "round invoice total", 5000)
    assert [rule.source for rule in chosen[:2]] == ["a/AGENTS.md", "CLAUDE.md"]
    assert chosen[-12:] == book.bundled
    assert 4900 < sum(len(rule_row(rule)) + 1 for rule in chosen) <= 5000


PIECES = [*'\n\n *!{},[]\\/`@#-"', "---\n", "::\n", ".. ", "../", "a.md", "Follow ", "](", "1. "]
TEXT = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=15).map("".join)


@settings(max_examples=50)
@given(TEXT, TEXT, st.integers(0, 3000))
def test_any_files_give_distinct_rules_that_fit(globs, text, max_chars):
    files = dict.fromkeys(["a.md", "CONTRIBUTING.rst", "CLAUDE.md"], text)
    files[".cursor/rules/a.mdc"] = f"---\nglobs: {globs}\n---\n{RULE}{text}"
    rules = load(files, "a/b.py").applying_to(["a/b.py"])
    assert len({rule.id for rule in rules}) == len(rules)
    assert sum(len(rule_row(r)) + 1 for r in select_rules(rules, text, max_chars)) <= max_chars
