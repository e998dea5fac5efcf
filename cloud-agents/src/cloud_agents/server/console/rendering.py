"""Templates and static files. Every value is escaped, unless a filter here has built its markup."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from importlib.resources import files
from typing import Any, Self
from uuid import uuid4

from jinja2 import ChainableUndefined, Environment, PackageLoader
from markupsafe import Markup, escape

from cloud_agents.server.console import code, status
from cloud_agents.server.console.visit import Visit
from cloud_agents.tasks.task import now
from cloud_agents.text import counted, dollars, truncate, without_colour

_CODE_SPAN = re.compile(r"`([^`\n]+)`")


@dataclass(frozen=True)
class StaticFile:
    content: bytes
    media_type: str
    version: str

    @classmethod
    def read(cls, name: str, media_type: str) -> Self:
        content = (files(__package__) / "static" / name).read_bytes()
        return cls(content, media_type, hashlib.sha256(content).hexdigest()[:12])


STATIC_FILES = {
    "console.css": StaticFile.read("console.css", "text/css"),
    "console.js": StaticFile.read("console.js", "text/javascript"),
    "icon.svg": StaticFile.read("icon.svg", "image/svg+xml"),
}


def render(template: str, visit: Visit, values: Mapping[str, Any]) -> str:
    agent = visit.service.agent
    return _ENVIRONMENT.get_template(template).render(
        values, visit=visit, agent=agent, url=visit.url, static=STATIC_FILES
    )


def _prose(text: object) -> Markup:
    """Code spans are the only Markdown that is shown as such."""
    pieces = enumerate(_CODE_SPAN.split(str(text)))
    return Markup().join(Markup("<code>%s</code>") % p if i % 2 else escape(p) for i, p in pieces)


def _sentence(text: object) -> str:
    return f"{str(text)[:1].upper()}{str(text)[1:]}"


def _web_url(url: object) -> str:
    """Empty unless it is safe to link to."""
    return str(url) if str(url).startswith(("https://", "http://")) else ""


def _duration(seconds: float) -> str:
    if seconds < 10:
        return f"{max(seconds, 0):.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours // 24}d {hours % 24}h" if hours >= 24 else f"{hours}h {minutes}m"
    return f"{minutes}m {rest}s" if minutes else f"{rest}s"


def _clock(seconds: float) -> str:
    minutes, rest = divmod(int(max(seconds, 0)), 60)
    return f"{minutes}:{rest:02}"


def _ago(time: datetime) -> Markup:
    seconds = (now() - time).total_seconds()
    units = (("day", 86_400), ("hour", 3600), ("minute", 60))
    ages = (f"{counted(int(seconds // size), unit)} ago" for unit, size in units if seconds >= size)
    return Markup('<time datetime="{}" title="{}">{}</time>').format(
        time.isoformat(timespec="seconds"), f"{time:%Y-%m-%d %H:%M:%S} UTC", next(ages, "just now")
    )


def _compact(count: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= size:
            return f"{count / size:.1f}".removesuffix(".0") + suffix
    return f"{count:g}"


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


_ENVIRONMENT = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    # A task's detail has only some keys, and may come from another release.
    undefined=ChainableUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_ENVIRONMENT.filters |= {
    "ago": _ago,
    "as_text": _as_text,
    "clock": _clock,
    "compact": _compact,
    "counted": counted,
    "dollars": dollars,
    "duration": _duration,
    "highlighted": code.highlighted,
    "prose": _prose,
    "sentence": _sentence,
    "shortened": truncate,
    "web_url": _web_url,
    "without_colour": without_colour,
}
_ENVIRONMENT.globals |= {
    "action_of": status.action_of,
    "item_cost": status.item_cost,
    "item_seconds": status.item_seconds,
    "item_status": status.of_item,
    "stages": status.stages,
    "task_status": status.of_task,
    "now": now,
    "uuid": uuid4,
}
# Compiled now, in the thread that imports this, so that no later page waits for it.
for _name in _ENVIRONMENT.list_templates():
    _ENVIRONMENT.get_template(_name)
