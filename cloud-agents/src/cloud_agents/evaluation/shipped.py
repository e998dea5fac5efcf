"""The shipped cases: real bugs, rebuilt from the releases before and after their fix."""

import asyncio
import shutil
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel, ConfigDict

from cloud_agents.evaluation.cases import Defect, FixCase, ReviewCase
from cloud_agents.evaluation.releases import unpack_release
from cloud_agents.evaluation.source import CaseRepository
from cloud_agents.settings import Settings

LineSpan = tuple[int, int]


class Bug(BaseModel):
    """An entry of bugs.toml, which describes the fields."""

    model_config = ConfigDict(extra="forbid")

    id: str
    project: str
    broken: str
    fixed: str
    fix: dict[str, list[LineSpan]]
    tests: dict[str, list[LineSpan]]
    fail_to_pass: list[str]
    issue: str
    fix_title: str
    reversal_title: str
    declares: dict[str, str] = {}

    @property
    def review_ids(self) -> tuple[str, str]:
        return f"{self.id}-defective", f"{self.id}-clean"


@dataclass(frozen=True)
class BugCases:
    fix: FixCase
    reviews: tuple[ReviewCase, ReviewCase]


def shipped_bugs() -> list[Bug]:
    text = files(__package__).joinpath("bugs.toml").read_text(encoding="utf-8")
    return [Bug.model_validate(entry) for entry in tomllib.loads(text)["bug"]]


async def build_cases(bug: Bug, source: CaseRepository, settings: Settings) -> BugCases:
    """Commits the bug's code to `source`, and returns the cases that refer to it."""
    with TemporaryDirectory(prefix="cloud-agents-release-") as folder:
        work, later = Path(folder, "work"), Path(folder, "later")
        await unpack_release(f"pypi:{bug.project}=={bug.broken}", work, settings)
        await unpack_release(f"pypi:{bug.project}=={bug.fixed}", later, settings)
        await asyncio.to_thread(_remove_build_products, work)
        broken = await source.commit(await source.tree_of(work), "Start")
        defects = await asyncio.to_thread(_apply_edits, bug.fix, later, work)
        fixed = await source.commit(await source.tree_of(work), "Start")
        await asyncio.to_thread(_apply_edits, bug.tests, later, work)
        tested = await source.tree_of(work)
    repo = str(source.git.folder)
    defective_id, clean_id = bug.review_ids
    fix = FixCase(
        instance_id=bug.id,
        repo=repo,
        base_commit=broken,
        problem_statement=bug.issue,
        patch=await source.diff(broken, fixed),
        test_patch=await source.diff(fixed, tested),
        FAIL_TO_PASS=bug.fail_to_pass,
    )
    reversal = ReviewCase(
        instance_id=defective_id,
        repo=repo,
        base_commit=fixed,
        title=bug.reversal_title,
        patch=await source.diff(fixed, broken),
        defects=defects,
    )
    # Without tests, like the reversal, or they would give away which change is the clean one.
    repair = ReviewCase(
        instance_id=clean_id,
        repo=repo,
        base_commit=broken,
        title=bug.fix_title,
        patch=await source.diff(broken, fixed),
        defects=[],
    )
    return BugCases(fix, (reversal, repair))


def _remove_build_products(release: Path) -> None:
    """A project's repository has none, and set-up would rewrite them."""
    for folder in list(release.glob("*.egg-info")):
        shutil.rmtree(folder)


def _apply_edits(spans: Mapping[str, Sequence[LineSpan]], later: Path, work: Path) -> list[Defect]:
    """Apply the later release's edits within these spans. Returns the lines that they replace."""
    replaced = []
    for path, wanted in spans.items():
        file = work / path
        old = file.read_bytes().splitlines(keepends=True) if file.exists() else []
        new = (later / path).read_bytes().splitlines(keepends=True)
        chosen = {line - 1 for first, last in wanted for line in range(first, last + 1)}
        lines = []
        for kind, start, end, new_start, new_end in SequenceMatcher(
            None, old, new, autojunk=False
        ).get_opcodes():
            taken = sorted(chosen.intersection(range(new_start, max(new_end, new_start + 1))))
            if kind == "equal" or not taken:
                lines += old[start:end]
                continue
            # Added lines are taken one by one, since the tests of several fixes may adjoin.
            lines += [new[n] for n in taken] if kind == "insert" else new[new_start:new_end]
            replaced.append(Defect(path=path, start_line=start + 1, end_line=max(end, start + 1)))
        file.write_bytes(b"".join(lines))
    return replaced
