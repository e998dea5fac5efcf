"""The JDK and the build tool that a project asks for, and the artifacts that a change adds."""

import os
import re
import shlex
import shutil
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from cloud_agents.checkout.environment import Installer, SetupFailed
from cloud_agents.checkout.recipe import ROOT, RepoFiles
from cloud_agents.checkout.scripts import ci_jobs, simple_commands
from cloud_agents.threads import in_thread

ANY_JAVA = 999
QUICK_START = "-XX:TieredStopAtLevel=1"
"""For the build tool's own JVM, which ends before more optimisation would pay."""

_MAJOR = re.compile(r"(?<!\d)(?:1[._])?(\d{1,2})(?!\d)")
_PINNED = {
    ".java-version": r"(.+)",
    ".sdkmanrc": r"(?m)^java\s*=(.+)",
    ".tool-versions": r"(?m)^java\s(.+)",
}
_LAST_JDK_TO_COMPILE = {5: 8, 6: 11, 7: 19}
_MAX_FETCHES = 5
_DOWNLOAD = """\
import hashlib, sys, urllib.request
url, expected = sys.argv[1:]
try:
    data = urllib.request.urlopen(url, timeout=20).read()
except (OSError, ValueError) as error:
    sys.exit(f"{url}: {error}")
if expected not in ("", hashlib.sha256(data).hexdigest()):
    sys.exit(f"{url} does not match distributionSha256Sum")
open("tool.zip", "wb").write(data)
"""


def major(version: str) -> int | None:
    """8 for `1.8.0_402`, and 21 for `temurin-21.0.2`."""
    return int(found[1]) if (found := _MAJOR.search(version)) else None


def preferred_java(files: RepoFiles, path: str) -> int | None:
    """What a version manager's file names, or else what CI uses."""
    named = [
        found[1]
        for folder in (path, ROOT)
        for name, pattern in _PINNED.items()
        if (found := re.search(pattern, files.text(folder, name)))
    ]
    named += [job.inputs.get("java-version", "") for job in ci_jobs(files)]
    return next(filter(None, map(major, named)), None)


def properties(text: str) -> dict[str, str]:
    pairs = re.findall(r"(?m)^[ \t]*([\w.-]+)[ \t]*[=:](.*)", text)
    return {name: value.strip().replace("\\", "") for name, value in pairs}


def only_command(script: str, programs: Iterable[str]) -> list[str] | None:
    """The script's words, if it is one call of one of these programs, which can take more."""
    commands = list(simple_commands(script))
    if len(commands) != 1 or re.search(r"[#;&|<>]", script):
        return None
    return commands[0] if commands[0][0].rpartition("/")[2] in programs else None


def installed_jdks(installer: Installer) -> dict[int, Path]:
    """By major version, the default first."""
    javac = which(installer, "javac")
    homes = [Path(home)] if (home := os.environ.get("JAVA_HOME")) else []
    homes += [javac.parent.parent] if javac else []
    homes += sorted(Path("/usr/lib/jvm").glob("*"))
    homes += sorted(Path("/Library/Java/JavaVirtualMachines").glob("*/Contents/Home"))
    homes += [folder.parent for folder in installer.sandbox.system.path]
    jdks: dict[int, Path] = {}
    for folder in homes:
        if os.access(folder / "bin/javac", os.X_OK) and (version := major(_jdk_version(folder))):
            jdks.setdefault(version, folder.resolve())
    return jdks


async def use_jdk(
    installer: Installer, *, source: int | None, preferred: int | None, newest: int = ANY_JAVA
) -> None:
    """`source` is the language level, and `newest` the last JDK that the build tool runs on."""
    jdks = await in_thread(installed_jdks, installer)
    if not (able := [version for version in jdks if version >= (source or 0)]):
        raise SetupFailed(
            f"The project needs a JDK{f' of version {source} or later' if source else ''}, and "
            f"this machine has {', '.join(map(str, jdks)) or 'none'}. Install one in /usr/lib/jvm, "
            "as `apt-get install default-jdk` does, or name its folder in SANDBOX_READABLE."
        )
    newest = min(newest, _LAST_JDK_TO_COMPILE.get(source or 0, ANY_JAVA))
    fitting = [version for version in able if version <= newest]
    version = next((v for v in (preferred, next(iter(jdks))) if v in fitting), None) or min(able)
    dirs, environment, home = installer.dirs, installer.environment, jdks[version]
    environment.path.insert(0, home / "bin")
    environment.readable += jdks.values()
    environment.versions["java"] = _jdk_version(home)
    # The JVM ignores HOME and TMPDIR, and sizes its heap by the machine's memory. A build runs two.
    options = [f'-Duser.home="{dirs.home}"', f'-Djava.io.tmpdir="{dirs.tmp}"', "-XX:-UsePerfData"]
    options += [f"-XX:MaxRAM={installer.sandbox.settings.command_memory_mb * 4 // 3}m"]
    environment.variables |= {"JAVA_HOME": str(home), "JAVA_TOOL_OPTIONS": " ".join(options)}


async def use_tool(
    installer: Installer, name: str, program: str, url: str, sha256: str, *, offline: bool
) -> Path:
    """The folder of the wrapper's distribution, or else of the installed tool."""
    installed = found.parent.parent if (found := which(installer, program)) else None
    home, problem = installed, ""
    if url and not offline and not (installed and _is_from(installed, url)):
        python = shlex.quote(str(installer.sandbox.system.python))
        script = (
            f"set -e\n{python} download.py {shlex.join([url, sha256])}\n"
            f'{python} -m zipfile -e tool.zip tool\nmv tool/*/* "$ENTRY"\nchmod +x "$ENTRY"/bin/*'
        )
        try:
            what = f"The download of the wrapper's {name}"
            home = await installer.cached(what, script, {"download.py": _DOWNLOAD})
        except SetupFailed as failure:
            problem = f" {failure}"
    if home is None:
        raise SetupFailed(
            f"{name} is not installed: put `{program}` on the server's PATH, "
            f"as `apt-get install {name.lower()}` does.{problem}"
        )
    installer.environment.path.insert(0, home / "bin")
    is_other = url and home == installed and not _is_from(home, url)
    note = " (the wrapper's could not be downloaded)" if is_other else ""
    installer.environment.versions[name.lower()] = tool_version(home) + note
    return home


def tool_version(home: Path) -> str:
    """Debian's Maven gives only `3.x`."""
    jars = (*home.glob("lib/gradle-launcher-*.jar"), *home.glob("lib/maven-core-*.jar"))
    return next((jar.stem.split("-", 2)[2] for jar in jars), "unknown")


def which(installer: Installer, program: str) -> Path | None:
    folders = [*installer.environment.path, *installer.sandbox.system.path]
    found = shutil.which(program, path=os.pathsep.join(map(str, folders)))
    return Path(found).resolve() if found else None


def runtimes(installer: Installer, program: str) -> list[Path]:
    """The folders of the JDK and the tool in use, for `Installer.cached`."""
    tool = which(installer, program)
    java = Path(installer.environment.variables["JAVA_HOME"])
    return [java, tool.parent.parent] if tool else [java]


async def fetch_missing(
    find: Callable[[], Awaitable[set[str]]], fetch: Callable[[list[str]], Awaitable[None]]
) -> list[str]:
    """Only the tool can work out a change's dependencies, and it runs the change's code to do so.

    So `find` runs it offline to learn the coordinates that it lacks, and `fetch` gets those alone.
    """
    fetched: set[str] = set()
    for _ in range(_MAX_FETCHES):
        if not (missing := await find() - fetched):
            break
        fetched |= missing
        await fetch(sorted(fetched))
    return sorted(fetched)


def _is_from(home: Path, url: str) -> bool:
    return f"-{tool_version(home)}-" in url


def _jdk_version(home: Path) -> str:
    try:
        release = (home / "release").read_text(errors="replace")
    except OSError:
        return ""
    return properties(release).get("JAVA_VERSION", "").strip('"')
