"""Which files the model does not read. All of it comes from the base, never from the change."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec
from pydantic import BaseModel, ConfigDict, ValidationError

from cloud_agents.agents.reviewer.attributes import ATTRIBUTES, files_with
from cloud_agents.forge.records import ChangedFile

CONFIG = ".cloud-agents.toml"

_LOCK_FILES = (
    "*.lock *.lockb *.lockfile *-lock.json *-lock.yaml *.lock.json *.lock.hcl pylock.toml "
    "npm-shrinkwrap.json go.sum go.work.sum Package.resolved"
)
_GENERATED = "*.min.js *.min.css *.js.map *.css.map *_pb2.py *_pb2.pyi *_pb2_grpc.py *.pb.go"
_BINARY_TYPES = (
    "png jpg jpeg gif webp avif ico icns bmp tif tiff heic psd pdf woff woff2 ttf otf eot mp3 mp4 "
    "mov avi wav ogg flac webm zip gz tgz bz2 xz zst 7z tar jar whl doc docx xls xlsx ppt pptx "
    "odt ods bin dat db sqlite sqlite3 mo parquet npy npz onnx safetensors"
)
_GENERATED_HEADER = re.compile(
    rb"^\W{1,8}(?:@generated\b|.{0,80}generated.{0,200}DO NOT EDIT)", re.M
)
_HEADER_BYTES = 500


class _Config(BaseModel):
    model_config = ConfigDict(extra="forbid")

    skip: list[str] = []
    unchecked: list[str] = []


@dataclass(frozen=True)
class Policy:
    skips: Sequence[tuple[str, GitIgnoreSpec]]
    """Reasons to skip, and the paths of each. The first that says yes or no decides."""
    unchecked: GitIgnoreSpec
    """Fixtures and docs that may hold what looks like a credential or a conflict."""
    warnings: Sequence[str]

    @classmethod
    def read(cls, base_files: Mapping[str, bytes], also_skip: Sequence[str]) -> "Policy":
        attributes = {path: data for path, data in base_files.items() if path.endswith(ATTRIBUTES)}
        warnings = []
        try:
            table = tomllib.loads(base_files.get(CONFIG, b"").decode("utf-8-sig"))
            config = _Config.model_validate(table.get("review", {}))
            skip, unchecked = map(GitIgnoreSpec.from_lines, (config.skip, config.unchecked))
        except (ValueError, re.error) as error:
            # Reading more is safe, and failing would also refuse the change that mends the file.
            warnings.append(f"[review] in {CONFIG} was ignored: {_cause(error)}.")
            skip = unchecked = GitIgnoreSpec.from_lines([])
        skips = [
            (f"listed in {CONFIG}", skip),
            ("listed in REVIEW_SKIP", GitIgnoreSpec.from_lines(also_skip)),
            ("marked linguist-generated", files_with("linguist-generated", attributes)),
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
            # A pattern such as `*.lock` is not meant for all that a folder `x.lock` holds.
            name = PurePosixPath(path).name if reason in ("a lock file", "generated") else path
            if (listed := paths.check_file(name).include) is not None:
                return reason if listed else None
        generated = at_base and _GENERATED_HEADER.search(at_base[:_HEADER_BYTES])
        return "generated, by its header" if generated else None


def is_binary(content: bytes) -> bool:
    return b"\0" in content[:8000]  # as git decides


def has_binary_name(path: str) -> bool:
    return PurePosixPath(path).suffix.lower().removeprefix(".") in _BINARY_TYPES.split()


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return str(error)
