"""The live demo: on a real Gitea, a person labels an issue and approves its pull request."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from cloud_agents.demo.gitea import Gitea, Repo, start_gitea
from cloud_agents.demo.servers import REPO_NAME, read_shop, start_server
from cloud_agents.errors import AgentError
from cloud_agents.forge.markers import marked_key
from cloud_agents.forge.tracker import STATUS_KEY

_STEP_SECONDS = 600


@dataclass(frozen=True)
class LiveDemo:
    gitea: Gitea
    repo: Repo
    """As the maintainer acts on it."""
    autopilot_url: str
    say: Callable[[str], None]

    async def run(self) -> None:
        repo, issue = self.repo, read_shop()["issue"]
        number = repo.add_issue(issue["title"], issue["body"])
        repo.label(number, "agent")
        self.say(f"The maintainer labels issue #{number} `agent`: {issue['title']}")
        await self.follow(number, until="Waiting for approval")
        [pull] = repo.api("GET", "/pulls")
        repo.review(pull["number"], "APPROVED")
        self.say(f"The maintainer approves {pull['html_url']}")
        self.say(f"\n{await self.follow(number, until='Merged')}\n")
        if not repo.api("GET", f"/pulls/{pull['number']}")["merged"]:
            raise AgentError("the status comment says merged, and Gitea does not")
        for commit in repo.api("GET", "/commits"):
            self.say(f"main: {commit['sha'][:7]} {commit['commit']['message'].splitlines()[0]}")

    async def follow(self, number: int, *, until: str) -> str:
        """Shows each heading of the issue's status comment, and returns the comment at this one."""
        shown, deadline = "", time.monotonic() + _STEP_SECONDS
        while True:
            comments = self.repo.comments(number)
            body = next((each for each in comments if marked_key(each) == STATUS_KEY), "")
            heading = body.partition("\n")[0].removeprefix("### ")
            if heading != shown:
                self.say(f"  The status comment: {(shown := heading)}")
            if heading == until:
                return body.partition("\n\n<")[0]
            if (
                heading in ("Needs a person", "Waiting for an answer")
                or time.monotonic() > deadline
            ):
                raise AgentError(f"the autopilot did not get further than this:\n{body}")
            await asyncio.sleep(0.2)


@asynccontextmanager
async def live_demo(
    folder: Path, say: Callable[[str], None], *, scripted: bool, **more_settings: str
) -> AsyncIterator[LiveDemo]:
    with start_gitea() as gitea:
        maintainer, bot = gitea.add_user("maintainer"), gitea.add_user("agent")
        repo = maintainer.add_repo(REPO_NAME, read_shop()["files"])
        repo.add_collaborator(bot)
        settings = gitea.env(bot) | {
            "ALLOWED_REPOS": REPO_NAME,
            "WEBHOOK_SECRET": secrets.token_urlsafe(),
            "DATABASE_URL": f"sqlite:///{folder / 'autopilot.db'}",
            "SWEEP_SECONDS": "86400",  # so that whatever happens, a webhook has started it
            "MERGE_CHECKS_GRACE_SECONDS": "0",
            **more_settings,
        }
        async with start_server("autopilot", settings, folder, scripted=scripted) as url:
            repo.add_hook(f"{url}/webhook", settings["WEBHOOK_SECRET"])
            say(f"Gitea listens on {gitea.url}, and sends webhooks to the autopilot on {url}.")
            yield LiveDemo(gitea, repo, url, say)
