"""A Jupyter notebook as a script: every cell's source, with short outputs and no image data."""

import re
from collections.abc import Iterator
from typing import Any

from cloud_agents.agents.reviewer.digests.readers import read_json
from cloud_agents.agents.reviewer.digests.values import as_json, fingerprint, word
from cloud_agents.text import without_colour

_SHOWN_CHARS, _SHOWN_LINES, _SHOWN_SCRIPTS = 500, 10, 10
_NOTEBOOK_KEYS = {"cells", "metadata", "nbformat", "nbformat_minor"}
_CELL_KEYS = {"cell_type", "source", "metadata", "outputs", "attachments", "id", "execution_count"}
# An editor changes these whenever a cell is run or folded.
_EDITOR_STATE = {"execution", "ExecuteTime", "executionInfo", "collapsed", "scrolled", "outputId"}
_TEXT_TYPES = {"text/plain", "text/markdown", "text/latex"}
# A line of source that could pass for a cell's heading or for output.
_OUR_MARKS = re.compile(r"(?<![^\n\r\v\f\x1c-\x1e\x85\u2028\u2029])(?=\\*+# ?(?:%%|>))")
_INLINE_IMAGE = re.compile(r"(?<=data:image/)(png|jpeg|gif|webp);base64,([A-Za-z0-9+/=]{200,})")
_SCRIPT = re.compile(
    r"""<(script|iframe|object|embed)\b(?:[^<>]{0,300}?\bsrc=["']?([^\s"'<>]{1,300}))?"""
    r"""|[\s"'/](on[a-z]{3,20})\s{0,9}=|(javascript:)""",
    re.IGNORECASE,
)


def notebook_lines(text: str) -> Iterator[str]:
    notebook = _expect(read_json(text), dict)
    if not notebook.keys() <= _NOTEBOOK_KEYS:
        raise ValueError("not a notebook")
    yield f"# %% [notebook] format {word(notebook.get('nbformat'))}"
    yield from _metadata(notebook)
    for cell in _expect(notebook.get("cells"), list):
        yield from _cell(_expect(cell, dict))


def _cell(cell: dict[str, Any]) -> Iterator[str]:
    kind = cell.get("cell_type")
    if kind not in ("code", "markdown", "raw") or not cell.keys() <= _CELL_KEYS:
        raise ValueError("not a cell")
    yield f"# %% [{kind}]"
    yield from _metadata(cell)
    source = _joined(cell.get("source", ""))
    if kind == "markdown":
        source = _INLINE_IMAGE.sub(lambda image: f"{image[1]} ({_size(image[2])})", source)
    yield _OUR_MARKS.sub(r"\\", source)
    for name, bundle in sorted(_expect(cell.get("attachments") or {}, dict).items()):
        yield from _bundle(f"attachment {word(name)}", bundle)
    for output in _expect(cell.get("outputs", []), list):
        yield from _output(_expect(output, dict))


def _metadata(owner: dict[str, Any]) -> Iterator[str]:
    for key, value in sorted(_expect(owner.get("metadata", {}), dict).items()):
        if key not in _EDITOR_STATE:
            text = as_json(value)
            shown = text if len(text) <= _SHOWN_CHARS else f"{_size(text)}{_scripts(text)}"
            yield f"#> metadata {word(key)}: {shown}"


def _output(output: dict[str, Any]) -> Iterator[str]:
    match output.get("output_type"):
        case "stream":
            yield from _text(word(output.get("name", "stdout")), _joined(output.get("text")))
        case "error":
            yield from _text("error", f"{output.get('ename')}: {output.get('evalue')}")
            yield f"#> traceback: {_size(_joined(output.get('traceback', '')))}"
        case "display_data" | "execute_result":
            yield from _bundle("output", output.get("data"))
        case _:
            raise ValueError("not an output")


def _bundle(label: str, bundle: Any) -> Iterator[str]:
    for kind, data in sorted(_expect(bundle, dict).items()):
        text = as_json(data) if kind.endswith("json") else _joined(data)
        heading = f"{label} {word(kind)}"
        if "javascript" in kind:
            yield from _text(f"{heading}, a script", text)
        elif kind in _TEXT_TYPES:
            yield from _text(heading + ("" if kind == "text/plain" else _scripts(text)), text)
        else:
            is_markup = "<" in text
            yield f"#> {heading}: {_size(text)}{_scripts(text) if is_markup else ''}"


def _text(heading: str, text: str) -> Iterator[str]:
    plain = without_colour(text)
    shown = plain[:_SHOWN_CHARS]
    if shown != plain:  # Half of a credential would not be recognised and masked.
        shown = shown[: max(shown.rfind(" "), shown.rfind("\n"), 0)]
    lines = shown.splitlines()
    yield f"#> {heading}:"
    yield from (f"#>   {line}" for line in lines[:_SHOWN_LINES])
    if shown != plain or len(lines) > _SHOWN_LINES:
        yield f"#> cut short, of {_size(text)}"


def _scripts(markup: str) -> str:
    found = {" ".join(map(word, filter(None, groups))) for groups in _SCRIPT.findall(markup)}
    names = sorted(found)[:_SHOWN_SCRIPTS] + ["and more"] * (len(found) > _SHOWN_SCRIPTS)
    return f", with scripts ({', '.join(names)})" if names else ""


def _size(text: str) -> str:
    return f"{len(text):,} characters, {fingerprint(text)}"


def _joined(text: Any) -> str:
    lines = text if isinstance(text, list) else [text]
    return "".join(_expect(line, str) for line in lines)


def _expect(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"not a {kind.__name__}")
    return value
