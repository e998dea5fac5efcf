"""One line for a package's entry in any lock file: name, version, sources, flags, fingerprints."""

import re
from collections.abc import Iterator
from typing import Any

from cloud_agents.agents.reviewer.digests.values import fingerprint, word


def _keys(names: str) -> frozenset[str]:
    return frozenset(names.split())


_HASHES = _keys("integrity checksum hash hashes sha256 sha512 md5 shasum narHash contentHash")
_SOURCES = _keys(
    "source resolution resolved dist vcs directory archive git ref revision subdirectory path "
    "index file tarball registry locked state location repositoryURL description editable"
)
# Addresses in these are for people, and no installer fetches them.
_ABOUT = _keys("funding homepage support authors license deprecated notification-url description")
_FLAGS = {
    "hasInstallScript": "install-script",
    "requiresBuild": "install-script",
    "hasBin": "bin",
    "inBundle": "bundled",
    **{key: key for key in _keys("bin bundled link dev optional deprecated abandoned go.mod-only")},
}
_USUAL_SECTIONS = _keys("package packages pins default nodes []")
_URL = re.compile(r"[\w+.-]{2,20}://|git@|(?:file|link|git|github):")
_HASH_FOLDERS = re.compile(r"/packages/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}$")
_ARCHIVE = re.compile(
    r"([\w.+!-]+)\.(?:tar\.gz|tar\.bz2|zip)|([\w.]+-[\w.+!]+)-[\w.-]+\.(?:whl|egg)", re.ASCII
)
_NPM_TARBALL = re.compile(r"([^?#]+\.tgz)(?:#[0-9a-f]{40})?")
_SEPARATORS = re.compile(r"[-_.]+")
_KEY = re.compile(r"/?(@?[^@]+?)(?:@|/(?=\d[^/]*$))(.*)")


def package_line(keys: tuple[str, ...], entry: Any) -> str:
    """`checksum` changes only with the entry's hashes, and `entry` with anything in it."""
    fields = _fields(entry)
    name, version, label = _identity(keys[-1], fields)
    if len(name) + len(version) > 2_000:
        raise ValueError("a name is too long")
    hashes = []
    sources: dict[str, None] = {}
    archive = _normal(f"{name}-{version}")
    for field, key, value in _leaves(fields):
        if key in _HASHES or field in _HASHES:
            hashes.append(value)
        elif isinstance(value, str) and value and value != version:
            if _URL.match(value) or key == "file":
                sources[_shorten(value, name, version, archive)] = None
            elif value == f"{name}@npm:{version}":
                sources["npm"] = None
            elif field in _SOURCES or key == "path":
                sources[f"{key}={value}"] = None
    flags = {flag for key, flag in _FLAGS.items() if str(fields.get(key) or "false") != "false"}
    if fields.get("type") == "composer-plugin":
        flags.add("plugin")
    place = [key for key in keys[:-1] if key not in _USUAL_SECTIONS] + label
    parts = [word(name), word(version)] if version else [word(name)]
    parts += ["from", *map(word, shown)] if (shown := [s for s in sources if s]) else []
    parts += [f"[{flag}]" for flag in sorted(flags)]
    parts += [f"({' '.join(map(word, place))})"] if place else []
    parts += [f"checksum={fingerprint(hashes)[:8]}"] if any(hashes) else []
    return " ".join([*parts, f"entry={fingerprint([keys, entry])}"])


def _fields(entry: Any) -> dict[str, Any]:
    if isinstance(entry, dict):
        return entry
    if not entry or not isinstance(entry[0], str) or not (match := _KEY.fullmatch(entry[0][:500])):
        return {"files": entry}
    # Bun's: name@version, then perhaps a registry, the details and a hash.
    texts = [item for item in entry[1:] if isinstance(item, str)]
    details = next((item for item in entry if isinstance(item, dict)), {})
    return details | {
        "name": match[1],
        "version": entry[0][match.start(2) :],
        "hash": [text for text in texts if text.startswith("sha")],
        "source": [text for text in texts if not text.startswith("sha")],
    }


def _identity(key: str, fields: dict[str, Any]) -> tuple[str, str, list[str]]:
    """The name, the version, and the entry's key if it says more than those."""
    name, version = key.rpartition("node_modules/")[2], ""
    if "node_modules/" not in key and (match := _KEY.fullmatch(key)):
        name, version = match[1], match[2]
    name = str(fields.get("name") or fields.get("identity") or fields.get("package") or name)
    is_nuget = "contentHash" in fields
    version = str(fields.get("resolved" if is_nuget else "version") or version)
    usual = ("[]", name, f"node_modules/{name}", f"{name}@{version}", f"{name}/{version}")
    return "package" if name == "[]" else name, version, [] if key.lstrip("/") in usual else [key]


def _leaves(fields: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """Each single value, with the entry's field that holds it and its own key."""
    for field in sorted(fields):
        if field in _ABOUT and not (field in _SOURCES and isinstance(fields[field], dict)):
            continue
        stack = [(field, fields[field])]
        while stack:
            key, value = stack.pop()
            if isinstance(value, dict):
                stack += sorted(value.items(), reverse=True)
            elif isinstance(value, list):
                stack += [(key, item) for item in reversed(value)]
            else:
                yield field, key[:100], value


def _shorten(url: str, name: str, version: str, archive: str) -> str:
    """Drops only the part that a registry derives from this package's own name and version."""
    if tarball := _NPM_TARBALL.fullmatch(url):
        own = f"/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        return tarball[1].removesuffix(own) if tarball[1].endswith(own) else url
    folder, _, file = url.rpartition("/")
    if match := _ARCHIVE.fullmatch(file):
        stem = _normal(match[1] or match[2])
        if stem == archive or (not folder and not version and stem.startswith(archive)):
            return _HASH_FOLDERS.sub("", folder)
    return url


def _normal(name: str) -> str:
    return _SEPARATORS.sub("-", name).lower()
