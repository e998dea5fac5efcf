"""An organisation's rules in Vertex AI Search. Importing this does not import Google's client."""

import asyncio
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cloud_agents.conventions.rule import Rule
from cloud_agents.errors import AgentError
from cloud_agents.lazy import require
from cloud_agents.settings import Settings

if TYPE_CHECKING:
    from cloud_agents.conventions.discovery import Discovery

SEARCH_SECONDS = 20

_NAME = re.compile(r"projects/[^/]+/locations/([a-z0-9-]+)/(?:collections/[^/]+/)?dataStores/[^/]+")


class DataStoreError(AgentError):
    """The data store refused, or could not be reached."""


@dataclass
class DataStore:
    name: str
    settings: Settings = field(repr=False)
    _client: "Discovery | None" = None

    async def search(self, query: str) -> list[Rule]:
        try:
            async with asyncio.timeout(SEARCH_SECONDS):
                return await asyncio.to_thread(lambda: self.client().search(query))
        except TimeoutError:
            raise DataStoreError(f"{self.name} gave no answer in {SEARCH_SECONDS} s") from None

    def client(self) -> "Discovery":
        """Blocks, the first time, to import the client and find credentials."""
        if not (parts := _NAME.fullmatch(self.name)):
            raise DataStoreError(
                f"REVIEWER_DATASTORE_ID is {self.name!r}: it must be "
                "projects/P/locations/L/collections/default_collection/dataStores/ID"
            )
        if self._client is None:
            require("cloud_agents.conventions.discovery", extra="search")
            from cloud_agents.conventions.discovery import Discovery
            from cloud_agents.google_auth import google_credentials

            credentials, _ = google_credentials(self.settings)
            region = "" if parts[1] == "global" else f"{parts[1]}-"
            public = f"{region}discoveryengine.googleapis.com"
            endpoint = self.settings.reviewer_datastore_endpoint or public
            self._client = Discovery(self.name, endpoint, credentials)
        return self._client


def open_datastore(settings: Settings) -> DataStore | None:
    name = settings.reviewer_datastore_id
    if name is None and settings.google_cloud_project:
        name = (
            f"projects/{settings.google_cloud_project}/locations/us"
            "/collections/default_collection/dataStores/reviewer-conventions"
        )
    name = (name or "").strip("/")
    return DataStore(name, settings) if name else None


def require_datastore(settings: Settings) -> DataStore:
    if store := open_datastore(settings):
        return store
    raise DataStoreError(
        "There is no data store: set REVIEWER_DATASTORE_ID or GOOGLE_CLOUD_PROJECT"
    )
