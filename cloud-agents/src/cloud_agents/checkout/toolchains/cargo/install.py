"""Chooses the Rust toolchain, downloads crates into the cache, and builds the base's tests."""

import re
import shlex
from collections.abc import Iterable, Mapping

from cloud_agents.checkout.environment import NOT_DOWNLOADED, Installer, SetupFailed
from cloud_agents.checkout.manifests import strings, table
from cloud_agents.checkout.recipe import Install, join
from cloud_agents.checkout.toolchains.cargo.crates import (
    LOCK,
    MANIFEST,
    downloads,
    empty_targets,
    placeholders,
)
from cloud_agents.sandbox.files import Folder

_CONFIG = ".cargo/config.toml"
_DIRECTORY = re.compile(r"^directory = .*", re.MULTILINE)
_VARIABLES = {
    "RUSTUP_AUTO_INSTALL": "0",
    "CARGO_NET_OFFLINE": "true",
    # Both would make the build outputs, which each task copies, several times larger.
    "CARGO_INCREMENTAL": "0",
    "CARGO_PROFILE_DEV_DEBUG": "0",
    "CARGO_PROFILE_TEST_DEBUG": "0",
}
_PROBE = """
cd /; command -v cargo >/dev/null || exit 0
if command -v rustup >/dev/null; then
  for name in {channels} "$(rustup default | cut -d' ' -f1)"; do
    found=$(rustup toolchain list | awk -v n="$name" 'index($0, n) == 1 {{print $1; exit}}')
    [ -z "$found" ] || {{ export RUSTUP_TOOLCHAIN=$found; echo "toolchain=$found"; break; }}
  done
fi
echo "version=$(rustc --version | cut -d' ' -f2)"
"""
# `cargo vendor` runs no build script. It prints the configuration that uses what it fetched.
_DOWNLOAD = """set -e
export CARGO_HOME="$TMPDIR/cargo" RUSTC_WRAPPER= CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS=fallback
mkdir "$CARGO_HOME"
[ -z "$CARGO_SERVER_CONFIG" ] || cp "$CARGO_SERVER_CONFIG" "$CARGO_HOME/config.toml"
[ -z "$CARGO_SERVER_LOGINS" ] || cp "$CARGO_SERVER_LOGINS" "$CARGO_HOME/credentials.toml"
cargo vendor --respect-source-config --versioned-dirs "$ENTRY/crates" >"$ENTRY/config"
"""


async def install_base(install: Install, installer: Installer) -> None:
    environment = installer.environment
    environment.variables |= _VARIABLES | {"CARGO_TARGET_DIR": str(installer.dirs.env / "cargo")}
    await _choose_toolchain(str(install.options["channel"]), installer)
    if install.runtime_only:
        del environment.variables["CARGO_NET_OFFLINE"]
        return
    features = shlex.join(strings(install.options["features"]))
    try:
        await installer.run("Reading Cargo.toml", "cargo fetch", path=install.path, offline=True)
    except SetupFailed:  # it has dependencies, and does not vendor them
        manifests = _read(installer, strings(install.options["manifests"]))
        try:
            await _download(install, installer, manifests)
        except SetupFailed as failure:
            await _do_without_downloads(install, installer, manifests, features, failure)
    script = f"cargo test --no-run {features} || cargo build --tests --keep-going {features}"
    await installer.run("Compiling Rust", f"{script} || true", path=install.path, offline=True)


async def install_added(
    install: Install, installer: Installer, before: Mapping[str, str]
) -> list[str]:
    known = strings(install.options["manifests"])
    manifests = _read(installer, [*known, *before])
    old, new = (
        {item for path, text in texts.items() for item in downloads(path, text).items()}
        for texts in (manifests | dict(before), manifests)
    )
    if not (added := new - old) or install.runtime_only:
        return []
    hosts = {re.split("[?#]", source)[0] for _, source in old} | {""}
    if foreign := sorted(name for name, at in added if re.split("[?#]", at)[0] not in hosts):
        raise SetupFailed(f"{', '.join(foreign)}: a change can add crates from a registry only")
    try:
        await installer.run("Reading Cargo.toml", "cargo fetch", path=install.path, offline=True)
        is_vendored = NOT_DOWNLOADED not in installer.environment.versions
    except SetupFailed:
        is_vendored = False
    if not is_vendored:
        await _download(install, installer, manifests)
    direct = {c for p, t in manifests.items() if p.endswith(MANIFEST) for c in downloads(p, t)}
    names = sorted({name for name, _ in added})
    return [name for name in names if name in direct] or names


async def _choose_toolchain(channel: str, installer: Installer) -> None:
    """The one that the project asks for, if it is installed. None is ever downloaded."""
    channels = [channel, channel.partition("-")[0]] if channel else []
    script = _PROBE.format(channels=shlex.join(channels))
    probed = await installer.run("Looking for Rust", script, offline=True)
    found = dict(re.findall(r"^(toolchain|version)=(.+)", probed, re.MULTILINE))
    if "version" not in found:
        raise SetupFailed(
            "Rust is not installed: get it from https://rustup.rs, and put `cargo` on the"
            " server's PATH"
        )
    if "toolchain" in found:
        installer.environment.variables["RUSTUP_TOOLCHAIN"] = found["toolchain"]
    is_wanted = any(name.startswith(channel) for name in found.values())
    note = "" if is_wanted else f" (the project asks for {channel}, which is not installed)"
    installer.environment.versions["rust"] = found["version"] + note


def _read(installer: Installer, paths: Iterable[str]) -> dict[str, str]:
    return {path: text for path in paths if (text := installer.files.text(path))}


async def _download(install: Install, installer: Installer, manifests: Mapping[str, str]) -> None:
    """Cargo's configuration can name programs to run, so it is always the base's."""
    variables = installer.environment.variables
    rustup = [f"{name}={value}" for name, value in variables.items() if name.startswith("RUSTUP")]
    folder = shlex.quote(f"./{install.options['workspace']}")
    script = f"export {shlex.join(rustup)}; cd {folder} || exit\n{_DOWNLOAD}"
    files = {**empty_targets(manifests), **manifests, **table(install.options["configs"])}
    entry = await installer.cached("Downloading crates", script, files)
    # The entry had another name while it was filled.
    config = _DIRECTORY.sub(lambda _: f"directory = '{entry}/crates'", Folder(entry).text("config"))
    Folder(installer.dirs.home).write(_CONFIG, config.encode())


async def _do_without_downloads(
    install: Install,
    installer: Installer,
    manifests: Mapping[str, str],
    features: str,
    failure: SetupFailed,
) -> None:
    """Raises the download's failure if the package's own code needs one of the crates."""
    lock = manifests.get(join(str(install.options["workspace"]), LOCK), "")
    files = placeholders(manifests, lock)
    crates = await installer.cached("Making empty crates", 'cp -R . "$ENTRY"', files, offline=True)
    config = f"[source.crates-io]\nreplace-with = 'empty'\n[source.empty]\ndirectory = '{crates}'\n"
    Folder(installer.dirs.home).write(_CONFIG, config.encode())
    try:
        script = f"cargo build {features}"
        await installer.run("Compiling Rust", script, path=install.path, offline=True)
    except SetupFailed:
        raise failure from None
    own = join(install.path, MANIFEST)
    names = {crate.partition("@")[0] for crate in downloads(own, manifests.get(own, ""))}
    missing = " ".join(sorted(names)) or "the workspace's dependencies"
    installer.environment.versions[NOT_DOWNLOADED] = missing
