"""Turns a file of bugs into the files that `cloud-agents eval` reads."""

import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

from cloud_agents.evaluation.cases import Defect, FixCase, ReviewCase
from cloud_agents.evaluation.source import CaseRepository


async def write_cases(file: str, folder: Path) -> None:
    """Writes `fix.jsonl`, `review.jsonl` and the repository that they refer to."""
    bugs = tomllib.loads(Path(__file__).with_name(file).read_text())["bug"]
    source = await CaseRepository.create(folder / "bugs.git")
    cases = [case for bug in bugs for case in await _cases(bug, source)]
    for name, kind in (("fix", FixCase), ("review", ReviewCase)):
        lines = [f"{c.model_dump_json(by_alias=True)}\n" for c in cases if isinstance(c, kind)]
        (folder / f"{name}.jsonl").write_text("".join(lines))


async def _cases(bug: dict, source: CaseRepository) -> list[FixCase | ReviewCase]:
    name, wrong, repo = bug["module"], bug["code"], str(source.git.folder)
    right = wrong.replace(bug["wrong"], bug["right"])
    visible = {f"tests/test_{name}.py": _test(bug, "visible")}
    hidden = visible | {"tests/test_more.py": _test(bug, "hidden")}
    broken = await _commit(source, {f"{name}.py": wrong} | visible)
    fixed = await _commit(source, {f"{name}.py": right} | visible)
    tested = await _commit(source, {f"{name}.py": right} | hidden)
    fix = FixCase(
        instance_id=name,
        repo=repo,
        base_commit=broken,
        problem_statement=bug["issue"],
        patch=await source.diff(broken, fixed),
        test_patch=await source.diff(fixed, tested),
        FAIL_TO_PASS=["tests/test_more.py::test_hidden"],
    )
    if "change" not in bug:
        return [fix]
    line = wrong[: wrong.index(bug["wrong"])].count("\n") + 1
    defect = Defect(path=f"{name}.py", start_line=line, end_line=line)
    return [
        fix,
        *[
            ReviewCase(
                instance_id=f"{name}-{label}",
                repo=repo,
                base_commit=base,
                title=bug["change"],
                patch=await source.diff(base, head),
                defects=defects,
            )
            for label, base, head, defects in (
                ("defective", fixed, broken, [defect]),
                ("clean", broken, tested, []),
            )
        ],
    ]


def _test(bug: dict, kind: str) -> str:
    function = bug["code"].removeprefix("def ").partition("(")[0]
    name = function if kind == "visible" else kind
    checks = "".join(f"    assert {check}\n" for check in bug[kind])
    return f"from {bug['module']} import {function}\n\n\ndef test_{name}():\n{checks}"


async def _commit(source: CaseRepository, files: dict[str, str]) -> str:
    with TemporaryDirectory() as folder:
        for path, text in files.items():
            Path(folder, path).parent.mkdir(exist_ok=True)
            Path(folder, path).write_text(text)  # noqa: ASYNC240 - nothing else is on this loop
        return await source.commit(await source.tree_of(Path(folder)), "Start")
