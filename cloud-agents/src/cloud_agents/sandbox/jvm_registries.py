"""The operator's Maven and Gradle configuration, as variables and files for set-up."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

from cloud_agents.errors import AgentError

_SECRET_NAME = re.compile(r"pass(word|phrase|wd)?$|token|secret|key$", re.IGNORECASE)
_ASSIGNED_TEXT = re.compile(r"""(\w+)[ =(]+["']([^"'$\n]+)["']""")
_PROPERTY = re.compile(r"(?m)^[ \t]*([\w.-]+)[ \t]*[=:][ \t]*(.*\S)")
_VARIABLE = re.compile(r"""(?:\benv\.|(?:getenv|environmentVariable)\(["'])(\w+)""")
# The sandbox sets the first two itself, and only SHELL_GITHUB_TOKEN may pass the forge's token on.
_NEVER_PASSED = re.compile(r"HOME|PATH|(GITHUB|GH|GITEA)_\w*(TOKEN|KEY|SECRET)")
_FILE_URL = re.compile(r"""\bfile:(?://)?(/[^\s"'<]+)""")


@dataclass
class JvmConfig:
    env: dict[str, str] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)
    text: str = ""
    """Holds the URLs of its mirrors and proxies."""


def read_jvm_config(environ: Mapping[str, str]) -> JvmConfig:
    config = JvmConfig()
    home = Path(environ.get("HOME") or Path.home())
    _add_maven(config, environ, home / ".m2")
    _add_gradle(config, environ, Path(environ.get("GRADLE_USER_HOME") or home / ".gradle"))
    for name in sorted({*_VARIABLE.findall(config.text), "MVNW_REPOURL"}):
        if (value := environ.get(name)) and not _NEVER_PASSED.fullmatch(name):
            config.env[name] = value
            config.text += f"\n{value}"
            config.secrets += [value] if _SECRET_NAME.search(name) else []
    config.files += [Path(unquote(path)) for path in _FILE_URL.findall(config.text)]
    return config


def _add_maven(config: JvmConfig, environ: Mapping[str, str], folder: Path) -> None:
    arguments = environ.get("MAVEN_ARGS", "")
    if {"-o", "--offline"} & set(arguments.split()):
        config.env["MAVEN_OFFLINE"] = "true"
    chosen = re.search(r"(?:^|\s)(?:-s|--settings)[\s=]+(\S+)", arguments)
    paths = {
        "MAVEN_SETTINGS": Path(chosen[1]).absolute() if chosen else folder / "settings.xml",
        "MAVEN_SETTINGS_SECURITY": folder / "settings-security.xml",
    }
    if maven := shutil.which("mvn", path=environ.get("PATH", "")):
        paths["MAVEN_GLOBAL_SETTINGS"] = Path(maven).resolve().parent.parent / "conf/settings.xml"
    for name, path in paths.items():
        if not _is_readable(path):
            continue
        try:
            root = ElementTree.fromstring(path.read_bytes().strip())
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise AgentError(f"{path} is not valid XML: {error}") from None
        config.env[name] = str(path.resolve())
        config.files.append(path.resolve())
        for element in root.iter():
            tag, value = element.tag.rpartition("}")[2], (element.text or "").strip()
            config.text += f"\nhttp://proxy:{value}" if tag == "port" else f"\n{value}"
            if (_SECRET_NAME.search(tag) or tag in ("master", "value")) and "${" not in value:
                config.secrets += [value] if value else []
        if root.findtext("{*}offline", "").strip() == "true":
            config.env["MAVEN_OFFLINE"] = "true"


def _add_gradle(config: JvmConfig, environ: Mapping[str, str], folder: Path) -> None:
    if environ.get("GRADLE_OFFLINE", "").lower() in ("1", "true"):
        config.env["GRADLE_OFFLINE"] = "true"
    patterns = ("gradle.properties", "init.gradle", "init.gradle.kts", "init.d/*.gradle*")
    found = folder.absolute().glob if os.access(folder, os.X_OK) else lambda _: ()
    paths = [path for pattern in patterns for path in sorted(found(pattern)) if _is_readable(path)]
    for path in paths:
        text = path.read_text(errors="replace")
        config.text += f"\n{text}"
        pairs = _PROPERTY if path.suffix == ".properties" else _ASSIGNED_TEXT
        for name, value in pairs.findall(text):
            config.secrets += [value] if _SECRET_NAME.search(name) else []
            config.text += f"\nhttp://proxy:{value}" if name.endswith("proxyPort") else ""
    if paths:
        config.env["GRADLE_CONFIG_FILES"] = "\n".join(map(str, paths))
        config.files += paths


def _is_readable(path: Path) -> bool:
    return os.access(path, os.R_OK) and path.is_file()
