"""Gives a suggestion the indentation of the file that it would be committed to."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise


def indented_like(original: str, suggestion: str, file_lines: Sequence[str]) -> str:
    """Models drop the margin, of every line or of the first alone, and swap tabs and spaces."""
    margin = _margin(next((row for row in original.split("\n") if row.strip()), ""))
    first, *rest = suggestion.split("\n")
    own = _margin(first)
    body = [row for row in rest if row.strip()]
    if not own and margin and body and all(row.startswith(margin) for row in body):
        # After a line that opens a block, one margin's depth is the block's and not the original's.
        opens_block = first.rstrip().endswith((":", "{"))
        if not opens_block or body[0].removeprefix(margin)[:1].isspace():
            return margin + suggestion
    if own == margin and len({char for row in [first, *body] for char in _margin(row)}) == 1:
        return suggestion
    rows = [first, *rest]
    unit, own_unit = _step(file_lines), _step(rows)
    start = len(own.expandtabs(4))

    def moved(row: str) -> str:
        depth, step = len(_margin(row).expandtabs(4)) - start, len(own_unit.expandtabs(4)) or 4
        levels, extra = divmod(abs(depth), step)
        inner = (unit or own_unit) * levels + " " * extra
        prefix = margin + inner if depth >= 0 else margin[: max(len(margin) - len(inner), 0)]
        return prefix + row.lstrip() if row.strip() else ""

    return "\n".join(map(moved, rows))


def _margin(row: str) -> str:
    return row[: len(row) - len(row.lstrip(" \t"))]


def _step(rows: Iterable[str]) -> str:
    """What is most often added to the margin from one line to the next."""
    margins = [_margin(row) for row in rows if row.strip()]
    steps = Counter(b[len(a) :] for a, b in pairwise(margins) if b != a and b.startswith(a))
    return steps.most_common(1)[0][0] if steps else ""
