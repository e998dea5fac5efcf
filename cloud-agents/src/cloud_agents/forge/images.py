"""Chooses the images of an issue that a model is shown."""

import re
from collections.abc import Awaitable, Callable, Sequence

from cloud_agents.forge.records import Image

MENTION = re.compile(r"!\[|<img\b", re.IGNORECASE)

_MAX_IMAGES, _MAX_BYTES = 4, 3 << 20
_MEDIA_TYPES = ("image/png", "image/jpeg", "image/webp")

Download = Callable[[str, int], Awaitable[tuple[str, bytes] | None]]
"""The media type at a URL, and up to so many bytes."""


async def first_images(urls: Sequence[str], download: Download) -> list[Image]:
    images = []
    for url in urls[: 2 * _MAX_IMAGES]:
        media_type, data = await download(url, _MAX_BYTES + 1) or ("", b"")
        if media_type in _MEDIA_TYPES and 0 < len(data) <= _MAX_BYTES:
            images.append(Image(media_type, data))
    return images[:_MAX_IMAGES]
