"""Which files the model skips. Read from the base commit, so a change cannot skip itself."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec

from cloud_agents.forge.records import ChangedFile
from cloud_agents.repo_config import CONFIG_FILE, ConfigError, RepoConfig

ATTRIBUTES = ".gitattributes"

_LOCK_FILES = (
    "*.lock *.lockb *.lockfile *-lock.json *-lock.yaml *.lock.json *.lock.hcl pylock.toml "
    "npm-shrinkwrap.json go.sum go.work.sum Package.resolved"
)
_GENERATED = "*.min.js *.min.css *.js.map *.css.map *_pb2.py *_pb2.pyi *_pb2_grpc.py *.pb.go"
_GENERATED_HEADER = re.compile(
    rb"^\W{1,8}(?:@generated\b|.{0,80}generated.{0,200}DO NOT EDIT)", re.M
)
_HEADER_BYTES = 500
_ATTRIBUTE_LINE = re.compile(r'\s*(?:"([^"]+)"|([^#!\s]\S*))\s+(.+)')


@dataclass(frozen=True)
class ReviewPolicy:
    skips: Sequence[tuple[str, GitIgnoreSpec]]
    """Reasons to skip, and the paths of each. The first that matches decides."""
    unchecked: GitIgnoreSpec
    """Fixtures and docs that may hold what looks like a credential or a conflict."""
    warnings: Sequence[str]

    @classmethod
    def read(cls, base_files: Mapping[str, bytes], also_skip: Sequence[str]) -> "ReviewPolicy":
        attributes = {path: data for path, data in base_files.items() if path.endswith(ATTRIBUTES)}
        skip, unchecked, warnings = _read_config(base_files.get(CONFIG_FILE, b""))
        skips = [
            (f"listed in {CONFIG_FILE}", skip),
            ("listed in REVIEW_SKIP", GitIgnoreSpec.from_lines(also_skip)),
            ("marked linguist-generated", _files_with("linguist-generated", attributes)),
            ("a lock file", GitIgnoreSpec.from_lines(_LOCK_FILES.split())),
            ("generated", GitIgnoreSpec.from_lines(_GENERATED.split())),
        ]
        return cls(skips, unchecked, warnings)

    def reason_to_skip(self, change: ChangedFile, at_base: bytes | None) -> str | None:
        """A renamed file is skipped only if it would have been under its old name too."""
        before = self._reason(change.previous_path or change.path, at_base)
        return before and self._reason(change.path, at_base)

    def _reason(self, path: str, at_base: bytes | None) -> str | None:
        for reason, paths in self.skips:
            # A pattern such as `*.lock` must not match the files in a folder named `x.lock`.
            name = PurePosixPath(path).name if reason in ("a lock file", "generated") else path
            if (listed := paths.check_file(name).include) is not None:
                return reason if listed else None
        generated = at_base and _GENERATED_HEADER.search(at_base[:_HEADER_BYTES])
        return "generated, by its header" if generated else None


def _read_config(data: bytes) -> tuple[GitIgnoreSpec, GitIgnoreSpec, list[str]]:
    """The `skip` and `unchecked` patterns of `[review]`, and warnings about the file.

    A faulty file never fails the review: that would also block the change that fixes it.
    """
    warnings = []
    try:
        config = RepoConfig(data)
        if config.unknown_table:
            warnings.append(f"{config.unknown_table}.")
        table = config.review
        skip, unchecked = map(GitIgnoreSpec.from_lines, (table.skip, table.unchecked))
        return skip, unchecked, warnings
    except ConfigError as error:
        warnings.append(f"[review] was ignored: {error}.")
    except (ValueError, re.error) as error:  # an invalid pattern
        warnings.append(f"[review] in {CONFIG_FILE} was ignored: {error}.")
    no_paths = GitIgnoreSpec.from_lines([])
    return no_paths, no_paths, warnings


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
