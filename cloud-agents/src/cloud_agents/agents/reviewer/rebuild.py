"""Makes the hunks that a forge left out, from the two versions of a file."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import groupby

from cloud_agents.agents.reviewer.diff import Hunk, Line

CONTEXT = 3

# difflib's time grows with the square of its input or worse, so it gets only the short stretches
# between lines that occur once in each version. A longer stretch is shown as replaced whole.
_LONGEST_STRETCH = 200


def hunks_between(old: list[str], new: list[str]) -> list[Hunk]:
    lines, at_old, at_new = [], 0, 0
    for i, j in [*_kept(old, new), (len(old), len(new))]:
        lines += [Line("-", at_new + 1, text.removesuffix("\r")) for text in old[at_old:i]]
        lines += [Line("+", n + 1, new[n].removesuffix("\r")) for n in range(at_new, j)]
        lines += [Line(" ", j + 1, text.removesuffix("\r")) for text in new[j : j + 1]]
        at_old, at_new = i + 1, j + 1

    def near_a_change(index: int) -> bool:
        around = lines[max(index - CONTEXT, 0) : index + CONTEXT + 1]
        return any(line.sign != " " for line in around)

    runs = groupby(range(len(lines)), near_a_change)
    return [[lines[index] for index in run] for shown, run in runs if shown]


def _kept(old: list[str], new: list[str]) -> Iterator[tuple[int, int]]:
    """The positions, in both versions, of the lines that did not change."""
    at_old = at_new = 0
    for i, j in [*_anchors(old, new), (len(old), len(new))]:
        yield from ((at_old + a, at_new + b) for a, b in _stretch(old[at_old:i], new[at_new:j]))
        if i < len(old):
            yield i, j
        at_old, at_new = i + 1, j + 1


def _stretch(old: list[str], new: list[str]) -> Iterator[tuple[int, int]]:
    shortest = min(len(old), len(new))
    head = next((n for n in range(shortest) if old[n] != new[n]), shortest)
    tail = next((n for n in range(shortest - head) if old[~n] != new[~n]), shortest - head)
    yield from ((n, n) for n in range(head))
    a, b = old[head : len(old) - tail], new[head : len(new) - tail]
    if a and b and max(len(a), len(b)) <= _LONGEST_STRETCH:
        for i, j, size in SequenceMatcher(None, a, b).get_matching_blocks():
            yield from ((head + i + n, head + j + n) for n in range(size))
    yield from ((len(old) - n, len(new) - n) for n in range(tail, 0, -1))


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The longest run of lines that are unique in both versions and in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    position = {text: j for j, text in enumerate(new) if in_new[text] == in_old[text] == 1}
    pairs = [(i, position[text]) for i, text in enumerate(old) if text in position]
    ends: list[int] = []
    lengths = []
    for _, j in pairs:
        length = bisect_left(ends, j)
        ends[length : length + 1] = [j]
        lengths.append(length)
    run: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - len(run) - 1:
            run.append(pair)
    return run[::-1]
