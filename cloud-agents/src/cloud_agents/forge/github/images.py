"""The images in an issue.

Only the rendered body has links that work for a private repository. In it, GitHub also replaces
each link to another host with one to its own proxy, so an issue cannot choose what we connect to.
"""

import html
import re
from urllib.parse import urlsplit

from cloud_agents.forge.github.transport import download
from cloud_agents.forge.images import first_images
from cloud_agents.forge.records import Image

_SOURCE = re.compile(r'<img\b[^<>]*?\ssrc="([^"]+)"')


async def images_in(body_html: str, issue_url: str) -> list[Image]:
    urls = dict.fromkeys(map(html.unescape, _SOURCE.findall(body_html)))
    served = [url for url in urls if _is_served_by_forge(url, issue_url)]
    return await first_images(served, download)


def _is_served_by_forge(url: str, issue_url: str) -> bool:
    site = urlsplit(issue_url)
    own = re.escape(f"{site.scheme}://{site.netloc}")
    return bool(re.match(rf"({own}|https://[\w-]+\.githubusercontent\.com)/", url))
