"""How this machine reaches package registries: its indexes, proxies and certificates."""

import configparser
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cloud_agents.errors import AgentError
from cloud_agents.sandbox.jvm_registries import read_jvm_config

_PIP_TO_UV = {
    "PIP_INDEX_URL": "UV_DEFAULT_INDEX",
    "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL",
    "PIP_FIND_LINKS": "UV_FIND_LINKS",
    "PIP_TRUSTED_HOST": "UV_INSECURE_HOST",
    "PIP_CERT": "SSL_CERT_FILE",
    "PIP_CLIENT_CERT": "SSL_CLIENT_CERT",
    "PIP_PROXY": "HTTPS_PROXY",
}
_PASSED = re.compile(
    "|".join(_PIP_TO_UV) + r"|(HTTPS?|ALL|NO)_PROXY|SSL_CERT_(FILE|DIR)|SSL_CLIENT_CERT"
    r"|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|GIT_SSL_CAINFO"
    r"|GO(PROXY|PRIVATE|SUMDB|NOPROXY|NOSUMDB|INSECURE|VCS)"
    r"|CARGO_(NET_(OFFLINE|RETRY)|HTTP_\w+|REGISTRIES_\w+)"
    r"|UV_(DEFAULT_INDEX|INDEX|INDEX_\w+|EXTRA_INDEX_URL|FIND_LINKS|INSECURE_HOST|HTTP_TIMEOUT)"
    r"|UV_PYTHON_(DOWNLOADS|DOWNLOADS_JSON_URL|INSTALL_MIRROR)"
    r"|UV_(NATIVE_TLS|SYSTEM_CERTS|EXCLUDE_NEWER)|PIP_(DEFAULT_)?TIMEOUT|NPM_TOKEN|NODE_AUTH_TOKEN"
    r"|NPM_CONFIG_(\S*REGISTRY|CAFILE|STRICT_SSL|(HTTPS_|NO)?PROXY|\S*_AUTH(TOKEN)?)",
    re.IGNORECASE,
)
_SECRET_NAME = re.compile(r"(PASSWORD|TOKEN|_AUTH)$", re.IGNORECASE)
_SETUP_ONLY_NAME = re.compile(rf"{_SECRET_NAME.pattern}|USERNAME$|CLIENT_CERT$", re.IGNORECASE)
_PROXY_NAME = re.compile(r"(HTTPS?|ALL|PIP|NPM_CONFIG(_HTTPS)?)_PROXY", re.IGNORECASE)
_SECRET_LINE = re.compile(r"(?:_authToken|_auth|_password|\btoken)\s*=\s*\"?([^\s\"$]+)")
_URL = re.compile(r"\b(?:https?|socks5h?)://[^\s,\"']+")
_USER_INFO = re.compile(r"(?<=://)([^\s/]+)@")
_LOCAL_PATH = re.compile(r"(?:^|[\s,=\"])(?:file://)?(/[^/\s,\"][^\s,\"]*)")
_SOURCES = ("UV_FIND_LINKS", "GOPROXY", "CARGO_NET_OFFLINE")
_MIRROR_FOLDERS = ("packages", "files")
_NEEDED_PATH = re.compile(
    r"^\s*(?:(?:ca|cert|key)file|cainfo|directory|local-registry)\s*=.*", re.MULTILINE
)


@dataclass(frozen=True)
class RegistryConfig:
    env: Mapping[str, str]
    files: tuple[Path, ...]


@dataclass(frozen=True)
class Registries:
    setup: RegistryConfig
    """With credentials."""
    public: RegistryConfig
    """Without credentials: for networked commands after set-up."""
    ports: frozenset[int]
    secrets: tuple[str, ...]
    fingerprint: str
    """Changes when other packages might be installed for the same request."""


def read_registries(environ: Mapping[str, str] = os.environ) -> Registries:
    env = _pip_config(environ) | {k: v for k, v in environ.items() if v and _PASSED.fullmatch(k)}
    for name in filter(_PROXY_NAME.fullmatch, env):
        env[name] = env[name] if "://" in env[name] else f"http://{env[name]}"
    configs = dict(_config_files(environ))
    _copy_pip_settings_to_uv(env)
    public = {
        name: _USER_INFO.sub("", value)
        for name, value in env.items()
        if not _SETUP_ONLY_NAME.search(name)
    }
    texts = [path.read_text(errors="replace") for path in configs.values()]
    jvm = read_jvm_config(environ)
    text = "\n".join([*env.values(), *texts, jvm.text])
    # From a configuration file, only certificates and mirrors: its other paths name caches.
    needed = (*_files("\n".join(_NEEDED_PATH.findall(text))), *jvm.files)
    secrets = [value for name, value in env.items() if _SECRET_NAME.search(name)]
    secrets += [user.partition(":")[2] or user for user in _USER_INFO.findall(text)]
    secrets += _SECRET_LINE.findall(text) + jvm.secrets
    urls = sorted(set(_URL.findall(_USER_INFO.sub("", text))))
    return Registries(
        setup=RegistryConfig(
            env | jvm.env | {name: str(path) for name, path in configs.items()},
            (*configs.values(), *needed, *_files(" ".join(env.values()))),
        ),
        public=RegistryConfig(public, _files(" ".join(public.values()))),
        ports=frozenset(filter(None, map(port_of, urls))),
        secrets=(*secrets, *map(unquote, secrets)),
        fingerprint=" ".join([*urls, *map(str, needed), *(env.get(name, "") for name in _SOURCES)]),
    )


def port_of(address: str) -> int | None:
    """The port that a URL or a `host:port` names."""
    try:
        return urlsplit(address if "://" in address else f"//{address}").port
    except ValueError:
        return None


def _files(text: str) -> tuple[Path, ...]:
    paths = [Path(path) for path in _LOCAL_PATH.findall(text)]
    # A mirror on disk keeps its pages in `simple`, and the packages that they link to beside it.
    beside = [path.with_name(n) for path in paths if path.name == "simple" for n in _MIRROR_FOLDERS]
    return (*paths, *filter(os.path.isdir, beside))


def _user_config(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _pip_config(environ: Mapping[str, str]) -> dict[str, str]:
    files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", Path.home() / ".pip/pip.conf"]
    files += [_user_config(environ) / "pip/pip.conf", environ.get("PIP_CONFIG_FILE", "")]
    config = configparser.RawConfigParser(strict=False)
    try:
        config.read(map(str, files), encoding="utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        # Without the parser's message, which quotes a line that may hold a password.
        source = getattr(error, "source", "pip.conf")
        raise AgentError(f"{source} cannot be read: check it with `pip config list`") from None
    options = {
        f"PIP_{name.upper().replace('-', '_')}": " ".join(value.split())
        for section in ("global", "install")
        if config.has_section(section)
        for name, value in config.items(section)
    }
    return {name: value for name, value in options.items() if value and _PASSED.fullmatch(name)}


def _copy_pip_settings_to_uv(env: dict[str, str]) -> None:
    """uv reads none of pip's settings, and fails on a folder that pip would skip."""
    if "PIP_EXTRA_INDEX_URL" in env:
        # Like pip, look further where the first index has the package but not the version.
        env.setdefault("UV_INDEX_STRATEGY", "unsafe-first-match")
    for pip_name, uv_name in _PIP_TO_UV.items():
        values = [
            value
            for value in env.get(pip_name, "").split()
            if all(os.access(path, os.R_OK) for path in _files(value))
        ]
        if values and not (uv_name == "UV_DEFAULT_INDEX" and "UV_INDEX_URL" in env):
            env.setdefault(uv_name, ("," if uv_name == "UV_FIND_LINKS" else " ").join(values))


def _config_files(environ: Mapping[str, str]) -> Iterator[tuple[str, Path]]:
    node = shutil.which("node")
    cargo = Path(environ.get("CARGO_HOME") or Path.home() / ".cargo")
    candidates = {
        # Cargo has no variable for these. Set-up copies them into its own CARGO_HOME.
        "CARGO_SERVER_CONFIG": [cargo / "config.toml", cargo / "config"],
        "CARGO_SERVER_LOGINS": [cargo / "credentials.toml"],
        "UV_CONFIG_FILE": [_user_config(environ) / "uv/uv.toml", Path("/etc/uv/uv.toml")],
        "GOENV": [_user_config(environ) / "go/env"],
        "NPM_CONFIG_USERCONFIG": [Path.home() / ".npmrc"],
        "NPM_CONFIG_GLOBALCONFIG": [Path(node).resolve().parent.parent / "etc/npmrc"]
        if node
        else [],
    }
    for name, paths in candidates.items():
        chosen = environ.get(name) or environ.get(name.lower())
        for path in [Path(chosen)] if chosen else paths:
            if os.access(path, os.R_OK) and path.is_file():
                yield name, path
                break
