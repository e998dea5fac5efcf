"""Writes docs/settings.md from the settings' own docstrings."""

from pathlib import Path

from cloud_agents.settings import Settings

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"

INTRODUCTION = """\
<!-- Generated from cloud_agents/settings by `make format`. -->
# Settings

Each setting is an environment variable, or a `NAME=value` line in
`~/.config/cloud-agents/settings.env` (under `XDG_CONFIG_HOME`, if that is set). `--env-file FILE`
or `CLOUD_AGENTS_ENV_FILE` names another file. The environment wins over the file. No file is read
from the current folder, so a repository cannot configure the agent that works on it.

Space around a value is dropped, and an empty value counts as unset unless a row says otherwise. A
wrong value, or an unknown name in the file, stops the start and is named.
`$HOME` and other variables in a value are filled in, unless it is in single quotes. The file is
UTF-8. It may also hold proxy, certificate, package index and `OTEL_` variables, which are passed
on.
"""


def default(field):
    value = field.get_default(call_default_factory=True)
    if value in (None, (), "") or isinstance(value, Path):
        return ""
    if isinstance(value, tuple):
        value = ",".join(map(str, value))
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def render():
    lines = [INTRODUCTION]
    for group in Settings.__bases__:
        lines += [f"## {group.__doc__}", "", "| Variable | Default | Meaning |", "|---|---|---|"]
        for name, field in group.model_fields.items():
            meaning = " ".join(field.description.split()).replace("|", r"\|")
            lines.append(f"| `{name.upper()}` | {default(field)} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render())
