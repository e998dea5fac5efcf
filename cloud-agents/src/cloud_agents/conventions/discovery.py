"""Vertex AI Search, through Google's client. Every call blocks."""

import html
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from google.api_core.exceptions import BadRequest, GoogleAPIError, NotFound
from google.auth.exceptions import GoogleAuthError
from google.cloud import discoveryengine_v1 as api

from cloud_agents.conventions.rules import BUNDLED, Rule, digest
from cloud_agents.errors import AgentError
from cloud_agents.google_auth import google_credentials
from cloud_agents.settings.groups import ModelSettings
from cloud_agents.text import truncate

RESULTS = 8

_TIMEOUT_SECONDS = 15
_PASSAGE_CHARS = 2_000
_Spec = api.SearchRequest.ContentSearchSpec


class DiscoveryClient:
    def __init__(self, store: str, endpoint: str, google: ModelSettings) -> None:
        credentials, _ = google_credentials(google)
        self._store = store
        self._branch = f"{store}/branches/default_branch"
        self._connection: dict[str, Any] = {
            "credentials": credentials,
            "transport": "rest",
            "client_options": {"api_endpoint": endpoint},
        }
        self._extracts = True

    @cached_property
    def _searcher(self) -> api.SearchServiceClient:
        return api.SearchServiceClient(**self._connection)

    def search(self, query: str) -> list[Rule]:
        with self._translate_errors("roles/discoveryengine.viewer"):
            if self._extracts:
                try:
                    return self._search(query, extracts=True)
                except BadRequest:  # a store of the Standard tier has only snippets
                    self._extracts = False
            return self._search(query, extracts=False)

    def _search(self, query: str, *, extracts: bool) -> list[Rule]:
        spec = _Spec(snippet_spec=_Spec.SnippetSpec(return_snippet=True))
        if extracts:
            spec.extractive_content_spec = _Spec.ExtractiveContentSpec(
                max_extractive_segment_count=2
            )
        request = api.SearchRequest(
            serving_config=f"{self._store}/servingConfigs/default_config",
            query=query,
            page_size=RESULTS,
            content_search_spec=spec,
        )
        results = self._searcher.search(request, timeout=_TIMEOUT_SECONDS).results
        return [rule for hit in results for rule in _rules_in(api.Document.to_dict(hit.document))]

    def sync(self, origin: str, rules: Sequence[Rule]) -> Counter[str]:
        """Make the store's documents from this origin equal to the rules, and count the changes.

        Documents are written one by one, since an import can succeed with some of them lost.
        """
        done = Counter(dict.fromkeys(("added", "updated", "removed", "unchanged"), 0))
        with self._translate_errors("roles/discoveryengine.editor"):
            with_content = self._needs_content()
            client = api.DocumentServiceClient(**self._connection)
            listing = api.ListDocumentsRequest(parent=self._branch, page_size=1000)
            stored = {
                document.id: api.Document.to_dict(document).get("struct_data", {})
                for document in client.list_documents(listing, timeout=_TIMEOUT_SECONDS)
            }
            for rule in rules:
                document = self._document(origin, rule, with_content=with_content)
                before = stored.pop(document.id, None)
                if before == dict(document.struct_data):
                    done["unchanged"] += 1
                    continue
                update = api.UpdateDocumentRequest(document=document, allow_missing=True)
                client.update_document(update, timeout=_TIMEOUT_SECONDS)
                done["added" if before is None else "updated"] += 1
            for name in (name for name, data in stored.items() if data.get("origin") == origin):
                client.delete_document(
                    name=f"{self._branch}/documents/{name}", timeout=_TIMEOUT_SECONDS
                )
                done["removed"] += 1
        return done

    def _document(self, origin: str, rule: Rule, *, with_content: bool) -> api.Document:
        # The bundled rules are the same from every repository, so they are stored once.
        origin = BUNDLED if rule.source == BUNDLED else origin
        name = "rule-" + digest(f"{origin}:{rule.id}", 32)
        data = {"origin": origin, "source": rule.source, "key": rule.key, "title": rule.title}
        document = api.Document(
            name=f"{self._branch}/documents/{name}",
            id=name,
            struct_data=data | {"topic": rule.topic, "text": rule.text},
        )
        if with_content:
            document.content = api.Document.Content(
                mime_type="text/plain", raw_bytes=rule.text.encode()
            )
        return document

    def _needs_content(self) -> bool:
        """Whether the store is one of unstructured documents. Creates it if it is missing."""
        client = api.DataStoreServiceClient(**self._connection)
        required = api.DataStore.ContentConfig.CONTENT_REQUIRED
        try:
            store = client.get_data_store(name=self._store, timeout=_TIMEOUT_SECONDS)
        except NotFound:
            parent, _, name = self._store.rpartition("/dataStores/")
            store = api.DataStore(
                display_name=name,
                industry_vertical=api.IndustryVertical.GENERIC,
                solution_types=[api.SolutionType.SOLUTION_TYPE_SEARCH],
                content_config=required,
            )
            creation = client.create_data_store(parent=parent, data_store=store, data_store_id=name)
            creation.result(timeout=300)  # type: ignore[no-untyped-call]
        return bool(store.content_config == required)

    @contextmanager
    def _translate_errors(self, role: str) -> Iterator[None]:
        try:
            yield
        except (GoogleAPIError, GoogleAuthError, OSError, ValueError) as error:
            remedy = {
                403: f"; the account needs {role}",
                404: "; `cloud-agents conventions sync` creates the store",
            }.get(getattr(error, "code", 0), "")
            cause = truncate(str(error), 600)
            raise AgentError(f"Vertex AI Search failed: {cause}{remedy}") from error


def _rules_in(document: Mapping[str, Any]) -> Iterator[Rule]:
    data, derived = document.get("struct_data", {}), document.get("derived_struct_data", {})
    if {"origin", "source", "key", "text"} <= data.keys():
        if data["origin"] != BUNDLED:  # the installed bundled rules may be newer
            source = f"search:{data['origin']}/{data['source']}"
            yield Rule(source, str(data["key"]), str(data["text"]), str(data.get("topic", "")))
        return
    passages = (
        [segment.get("content", "") for segment in derived.get("extractive_segments", [])]
        or [
            html.unescape(re.sub("</?b>", "", snippet.get("snippet", "")))
            for snippet in derived.get("snippets", [])
            if snippet.get("snippet_status") == "SUCCESS"
        ]
        or [str(data.get("text") or data.get("content") or "")]
    )
    name = derived.get("link") or derived.get("title") or document["id"]
    for passage in filter(None, map(str.strip, passages)):
        yield Rule(f"search:{name}", digest(passage), truncate(passage, _PASSAGE_CHARS))
