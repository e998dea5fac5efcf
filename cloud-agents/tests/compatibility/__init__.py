"""Programs written against a release keep working, and what a release stored still opens.

Each folder of `releases/` was written by that release's own code, and is never edited:

    surface.json    commands, settings, routes, schemas, JSON output, exit codes and audit fields
    forge/          a local forge, with a `.cloud-agents.toml` that uses every key
    database/       a SQLite database as a crash leaves it, and what the release read from it
    evaluation/     two results folders, each with one of its two cases done

To record a release, set its version in pyproject.toml, install it, and run

    pytest cloud-agents/tests/compatibility/record.py

Commit the new folder. The tests check today's code against every folder. If the release adds a
route, a `--json` command or a `.cloud-agents.toml` key, first add a use of it to `surface.py` or
`shop.py`; options, settings, skills and MCP tools are found without help.

Python modules are not public, so these tests use only the command line, HTTP and `Settings`.
"""

from pathlib import Path

RELEASES_FOLDER = Path(__file__).parent / "releases"
RELEASES = sorted(path.parent for path in RELEASES_FOLDER.glob("*/surface.json"))
