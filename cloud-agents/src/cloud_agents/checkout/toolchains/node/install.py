"""Sets up a JavaScript project."""

import json
import shlex
from contextlib import suppress

from cloud_agents.checkout.environment import Installer, SetupFailed
from cloud_agents.checkout.manifests import json_object
from cloud_agents.threads import in_thread

_DEPENDENCY_KEYS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_LOCKS = ("package-lock.json", "npm-shrinkwrap.json")


async def install_node(installer: Installer) -> None:
    repository = installer.files
    files = await in_thread(
        lambda: {name: repository.text(name) for name in ("package.json", ".npmrc", *_LOCKS)}
    )
    package = json_object(files["package.json"])
    if not any(package.get(key) for key in (*_DEPENDENCY_KEYS, "workspaces")):
        return
    kept = {key: package[key] for key in (*_DEPENDENCY_KEYS, "overrides") if key in package}
    files = {name: text for name, text in files.items() if text} | {
        "package.json": json.dumps(kept)
    }
    first = "npm ci" if files.keys() & _LOCKS else "npm install --no-save"

    def install(flags: str) -> str:
        # The second copes with a lock file that is out of date, and with peers that disagree.
        return f"{first} {flags} || npm install --no-save --legacy-peer-deps {flags}"

    script = install("--prefer-offline --loglevel=error")
    # The cache holds downloads alone. Install scripts run later, on a copy, in the repository.
    with suppress(SetupFailed):  # it depends on the repository's files: the real install decides
        download = install('--ignore-scripts --loglevel=error --logs-max=0 --cache "$ENTRY"')
        downloads = await installer.cached("Downloading the npm packages", download, files)
        script = f'cp -R {shlex.quote(str(downloads))} "$NPM_CONFIG_CACHE"; {script}'
    await installer.run("Installing the npm packages", script)
