"""`make stage`: puts the wheel and the pins in each agent's folder, since only that is uploaded."""

import shutil
import subprocess
from pathlib import Path

from script import AGENTS, run_script, switch
from uv import find_uv_bin

from cloud_agents.errors import AgentError

ROOT = Path(__file__).resolve().parents[2]
PINS = ROOT / "constraints.txt"


def staged(agent: str) -> Path:
    return ROOT / "cloud-agents" / agent / "staged"


def stage(agent: str) -> None:
    unstage(agent)
    build_wheel(staged(agent))
    # Last, since the Dockerfile takes this file to mean that staging finished.
    shutil.copy(PINS, staged(agent))


def unstage(agent: str) -> None:
    if staged(agent).exists():
        shutil.rmtree(staged(agent))


def build_wheel(folder: Path) -> Path:
    uv("build", "--wheel", "--no-create-gitignore", "--out-dir", str(folder), str(ROOT))
    [wheel] = folder.glob("*.whl")
    return wheel


def uv(*args: str) -> str:
    done = subprocess.run(
        [find_uv_bin(), "--quiet", *args], stdout=subprocess.PIPE, text=True, check=False
    )
    if done.returncode:
        raise AgentError(f"`uv {' '.join(args)}` failed, for the reason above")
    return done.stdout


def main() -> None:
    dry_run = switch("DRY_RUN")
    for agent in AGENTS:
        if not dry_run:
            stage(agent)
        verb = "Would stage" if dry_run else "Staged"
        print(f"{verb} the wheel and the pins in {staged(agent).relative_to(ROOT)}")


if __name__ == "__main__":
    run_script(main)
