"""An organisation's rules in Vertex AI Search. Importing this does not import Google's client."""

import asyncio
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cloud_agents.conventions.rules import Rule
from cloud_agents.errors import AgentError
from cloud_agents.lazy import require
from cloud_agents.settings.groups import ModelSettings, ReviewerSettings

if TYPE_CHECKING:
    from cloud_agents.conventions.discovery import DiscoveryClient

SEARCH_SECONDS = 20

_NAME = re.compile(r"projects/[^/]+/locations/([a-z0-9-]+)/(?:collections/[^/]+/)?dataStores/[^/]+")


@dataclass
class DataStore:
    name: str
    endpoint: str | None
    google: ModelSettings = field(repr=False)
    """The settings for Google's credentials."""
    _client: "DiscoveryClient | None" = None

    async def search(self, query: str) -> list[Rule]:
        try:
            async with asyncio.timeout(SEARCH_SECONDS):
                return await asyncio.to_thread(lambda: self.client().search(query))
        except TimeoutError:
            raise AgentError(f"{self.name} gave no answer in {SEARCH_SECONDS} s") from None

    def client(self) -> "DiscoveryClient":
        """Blocks, the first time, to import the client and find credentials."""
        if not (parts := _NAME.fullmatch(self.name)):
            raise AgentError(
                f"REVIEWER_DATASTORE_ID is {self.name!r}: it must be "
                "projects/P/locations/L/collections/default_collection/dataStores/ID"
            )
        if self._client is None:
            require("cloud_agents.conventions.discovery", extra="search")
            from cloud_agents.conventions.discovery import DiscoveryClient

            region = "" if parts[1] == "global" else f"{parts[1]}-"
            public = f"{region}discoveryengine.googleapis.com"
            self._client = DiscoveryClient(self.name, self.endpoint or public, self.google)
        return self._client


def open_datastore(settings: ReviewerSettings, *, google: ModelSettings) -> DataStore | None:
    name = settings.reviewer_datastore_id
    if name is None and google.google_cloud_project:
        name = (
            f"projects/{google.google_cloud_project}/locations/us"
            "/collections/default_collection/dataStores/reviewer-conventions"
        )
    name = (name or "").strip("/")
    return DataStore(name, settings.reviewer_datastore_endpoint, google) if name else None


def require_datastore(settings: ReviewerSettings, *, google: ModelSettings) -> DataStore:
    if store := open_datastore(settings, google=google):
        return store
    raise AgentError("There is no data store: set REVIEWER_DATASTORE_ID or GOOGLE_CLOUD_PROJECT")
