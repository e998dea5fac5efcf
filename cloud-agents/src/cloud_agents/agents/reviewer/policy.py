"""What a review skips, and what blocks. It is read from the base, so a change cannot alter it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec

from cloud_agents.agents.reviewer.findings import HARMS
from cloud_agents.agents.reviewer.schemas import Severity
from cloud_agents.conventions.rules import BUNDLED, Rule
from cloud_agents.forge.records import ChangedFile
from cloud_agents.repo_config import CONFIG_FILE, ConfigError, Harm, RepoConfig, ReviewConfig

ATTRIBUTES = ".gitattributes"
MARKED_GENERATED = "marked linguist-generated"

_GENERATED = GitIgnoreSpec.from_lines(
    "*.min.js *.min.css *.js.map *.css.map *_pb2.py *_pb2.pyi *_pb2_grpc.py *.pb.go".split()  # noqa: SIM905
)
_NITS = ("missing_test", "style")
_GENERATED_HEADER = re.compile(
    rb"^\W{1,8}(?:@generated\b|.{0,80}generated.{0,200}DO NOT EDIT)", re.M
)
_HEADER_BYTES = 500
_ATTRIBUTE_LINE = re.compile(r'\s*(?:"([^"]+)"|([^#!\s]\S*))\s+(.+)')


@dataclass(frozen=True)
class ReviewPolicy:
    config: ReviewConfig
    skips: Sequence[tuple[str, GitIgnoreSpec]]
    """Reasons to skip, and the paths of each. The first that matches decides."""
    unchecked: GitIgnoreSpec
    """Fixtures and docs that may hold what looks like a credential or a conflict."""
    warnings: Sequence[str]

    @classmethod
    def read(cls, base_files: Mapping[str, bytes], also_skip: Sequence[str]) -> "ReviewPolicy":
        attributes = {path: data for path, data in base_files.items() if path.endswith(ATTRIBUTES)}
        config, warnings = _read_config(base_files.get(CONFIG_FILE, b""))
        skips = [
            (f"listed in {CONFIG_FILE}", GitIgnoreSpec.from_lines(config.skip)),
            ("listed in REVIEW_SKIP", GitIgnoreSpec.from_lines(also_skip)),
            (MARKED_GENERATED, _files_with("linguist-generated", attributes)),
        ]
        return cls(config, skips, GitIgnoreSpec.from_lines(config.unchecked), warnings)

    def reason_to_skip(self, change: ChangedFile) -> str | None:
        """A renamed file is skipped only if it would have been under its old name too."""
        before = self._listed(change.previous_path or change.path)[0]
        return before and self._listed(change.path)[0]

    def leaves_skipped(self, change: ChangedFile) -> bool:
        """It is renamed from a name that is skipped to one that is not."""
        was_skipped = change.previous_path and self._listed(change.previous_path)[0]
        return bool(was_skipped) and not self._listed(change.path)[0]

    def must_read(self, path: str) -> bool:
        """A `!` pattern names it, so the model reads its own text."""
        return self._listed(path)[1]

    def _listed(self, path: str) -> tuple[str | None, bool]:
        for reason, paths in self.skips:
            if (listed := paths.check_file(path).include) is not None:
                return (reason, False) if listed else (None, reason != MARKED_GENERATED)
        return None, False

    def severity(self, proposed: Severity, kind: Harm, rule: Rule | None) -> Severity:
        """Style and a missing test block only by the threshold, or by the repository's own rule."""
        blocking = HARMS[: HARMS.index(self.config.threshold) + 1]
        if kind in _NITS and kind in blocking:
            return "blocking"
        if kind in _NITS and rule and rule.source != BUNDLED:
            kind = "convention"
        return proposed if kind in blocking else "nit"


def looks_generated(path: str, at_base: bytes | None) -> bool:
    by_header = at_base and _GENERATED_HEADER.search(at_base[:_HEADER_BYTES])
    return bool(by_header) or _GENERATED.match_file(PurePosixPath(path).name)


def _read_config(data: bytes) -> tuple[ReviewConfig, list[str]]:
    """A faulty file never fails the review: that would also block the change that fixes it."""
    warnings = []
    try:
        config = RepoConfig(data)
        if config.unknown_table:
            warnings.append(f"{config.unknown_table}.")
        GitIgnoreSpec.from_lines([*config.review.skip, *config.review.unchecked])
        return config.review, warnings
    except ConfigError as error:
        warnings.append(f"[review] was ignored: {error}.")
    except (ValueError, re.error) as error:  # an invalid pattern
        warnings.append(f"[review] in {CONFIG_FILE} was ignored: {error}.")
    return ReviewConfig(), warnings


def _files_with(attribute: str, attribute_files: Mapping[str, bytes]) -> GitIgnoreSpec:
    """The paths that have the attribute set, given the attribute files outermost first."""
    patterns = []
    for path, content in attribute_files.items():
        folder = re.sub(r"[\\*?\[]", r"\\\g<0>", path.removesuffix(ATTRIBUTES))
        lines = content.decode("utf-8-sig", errors="replace").splitlines()
        for entry in filter(None, map(_ATTRIBUTE_LINE.match, lines)):
            glob = entry[1] or entry[2]
            glob = f"/{folder}{glob.lstrip('/')}" if "/" in glob else f"/{folder}**/{glob}"
            for word in entry[3].split():
                if word in (attribute, f"{attribute}=true"):
                    patterns.append(glob)
                elif word in (f"-{attribute}", f"!{attribute}", f"{attribute}=false"):
                    patterns.append(f"!{glob}")
    return GitIgnoreSpec.from_lines(pattern for pattern in patterns if _is_valid_pattern(pattern))


def _is_valid_pattern(pattern: str) -> bool:
    """git ignores a pattern that it cannot parse."""
    try:
        GitIgnoreSpec.from_lines([pattern])
    except (ValueError, re.error):
        return False
    return True
