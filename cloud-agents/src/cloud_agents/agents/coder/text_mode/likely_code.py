"""Picks the code that an issue is most likely about, for a model that cannot look for itself."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import PurePosixPath

from cloud_agents.agents.coder.text_mode.functions import Function, functions_in

SOURCE_SUFFIXES = (
    ".py", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".tsx", ".go", ".rs", ".rb", ".java", ".kt",
    ".c", ".h", ".cc", ".cpp", ".cs", ".php", ".sh",
)  # fmt: skip

_WORD = re.compile(r"[A-Za-z_]\w{2,}")
_CALLED = re.compile(r"(\w+)\(|`(\w+)`|test_(\w+)|\bin (\w+)$", re.MULTILINE)
_CANDIDATES = 12
_SHOWN_FILES = 3
_WHOLE_FILE_CHARS = 1200
_WORTH_SHOWING = 0.6


def likely_code(sources: Mapping[str, str], clues: str, room: int) -> dict[str, str]:
    """By path, the likeliest first: a small file whole, or a larger one's likeliest functions."""
    words = _words(clues)
    called = {name for groups in _CALLED.findall(clues) for name in groups if name}
    shared = {path: words & _words(text) for path, text in sources.items()}
    spread = Counter(word for found in shared.values() for word in found)
    weight = {word: math.log(1 + len(sources) / count) for word, count in spread.items()}

    def of_file(path: str) -> float:
        name = PurePosixPath(path)
        mentioned = 8 * (name.name in clues) + 2 * (name.stem.lower() in words)
        return mentioned + math.sqrt(sum(weight[word] for word in shared[path]))

    def of_function(function: Function, text: str) -> float:
        name = function.name.rpartition(".")[2]
        mentioned = 8 * (name in called) + 4 * (name.lower() in words)
        mentioned += 2 * ((function.owner or "").lower() in words)
        return mentioned + math.sqrt(sum(weight.get(word, 0) for word in words & _words(text)))

    pieces: list[tuple[float, str, str]] = []
    for path in sorted(sources, key=of_file, reverse=True)[:_CANDIDATES]:
        text, lines = sources[path], sources[path].split("\n")
        bodies = [(f, "\n".join(lines[f.start : f.end])) for f in functions_in(path, text)]
        scored = [(of_function(function, body), body) for function, body in bodies]
        if len(text) <= _WHOLE_FILE_CHARS or not scored:
            scored = [(max((score for score, _ in scored), default=0), text.strip("\n"))]
        pieces += [(of_file(path) + score, path, body) for score, body in scored if body]
    return _best(sorted(pieces, key=lambda piece: -piece[0]), room)


def _best(pieces: list[tuple[float, str, str]], room: int) -> dict[str, str]:
    chosen: dict[str, str] = {}
    pieces = [piece for piece in pieces if len(piece[2]) <= room]
    for score, path, body in pieces:
        if score < pieces[0][0] * _WORTH_SHOWING:
            break
        has_place = path in chosen or len(chosen) < _SHOWN_FILES
        if has_place and len(body) <= room and body not in chosen.get(path, ""):
            chosen[path] = f"{chosen[path]}\n\n{body}" if path in chosen else body
            room -= len(body)
    return chosen


def _words(text: str) -> set[str]:
    whole = set(_WORD.findall(text.lower()))
    return whole | {part for word in whole for part in word.split("_") if len(part) > 2}
