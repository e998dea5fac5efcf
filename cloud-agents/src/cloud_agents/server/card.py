"""The agent's A2A card: one document for every version of the protocol."""

from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING

from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types import a2a_pb2 as pb
from a2a.utils.constants import PROTOCOL_VERSION_0_3, PROTOCOL_VERSION_1_0
from google.protobuf.json_format import ParseDict
from starlette.requests import Request

from cloud_agents.errors import AgentError
from cloud_agents.server.bodies import Json
from cloud_agents.settings.groups import ServerSettings
from cloud_agents.tasks.skill import Agent
from cloud_agents.tasks.task import now

if TYPE_CHECKING:
    from cloud_agents.server.signing import Signer

JWKS_PATH = "/.well-known/jwks.json"
# Extensions are the only place for more fields that both versions' signatures cover.
SCHEMAS_EXTENSION = "urn:cloud-agents:skill-schemas:v1"
ISSUANCE_EXTENSION = "urn:cloud-agents:issuance:v1"


class CardBuilder:
    def __init__(self, agent: Agent, settings: ServerSettings) -> None:
        self._agent = agent
        self._settings = settings
        self._issued_at = now().isoformat(timespec="seconds")
        self.version = version("cloud-agents")
        self._signer: Signer | None = None
        if settings.card_signing_key:
            if not settings.public_base_url:
                raise AgentError(
                    "CARD_SIGNING_KEY needs PUBLIC_BASE_URL: a URL taken from a request's Host "
                    "header must never be signed"
                )
            from cloud_agents.server import signing

            self._signer = signing.Signer(settings.card_signing_key, settings.card_retired_keys)

    def as_json(self, request_url: str) -> Json:
        """`request_url` is used only when PUBLIC_BASE_URL is unset."""
        return self._public or agent_card_to_dict(self._build(request_url))

    @property
    def public_keys(self) -> Json:
        return {"keys": self._signer.public_keys if self._signer else []}

    @cached_property
    def _public(self) -> Json | None:
        if not (url := (self._settings.public_base_url or "").rstrip("/")):
            return None
        card = self._build(url)
        if self._signer:
            self._signer.sign(card, url + JWKS_PATH)
        return agent_card_to_dict(card)

    def _build(self, url: str) -> pb.AgentCard:
        agent = self._agent
        interfaces = (
            ("JSONRPC", PROTOCOL_VERSION_1_0),
            ("HTTP+JSON", PROTOCOL_VERSION_1_0),
            ("JSONRPC", PROTOCOL_VERSION_0_3),
        )
        card = {
            "name": agent.name,
            "description": agent.description,
            "version": self.version,
            "supportedInterfaces": [
                {"url": url, "protocolBinding": binding, "protocolVersion": protocol}
                for binding, protocol in interfaces
            ],
            "capabilities": {
                "streaming": True,
                "pushNotifications": False,
                "extensions": [
                    {
                        "uri": SCHEMAS_EXTENSION,
                        "description": "Each skill's input and output, as JSON Schema.",
                        "params": self._schemas,
                    },
                    {
                        "uri": ISSUANCE_EXTENSION,
                        "description": "Who issued this card, and when.",
                        "params": {"issuer": url, "issuedAt": self._issued_at},
                    },
                ],
            },
            "defaultInputModes": ["application/json", "text/plain"],
            "defaultOutputModes": ["application/json", "text/plain"],
            "skills": [
                {
                    "id": skill.id,
                    "name": skill.name,
                    "description": skill.description,
                    "tags": list(skill.tags),
                    "examples": list(skill.examples),
                }
                for skill in agent.skills
            ],
        }
        return ParseDict(card | self._security(), pb.AgentCard())

    @cached_property
    def _schemas(self) -> Json:
        return {
            skill.id: {
                "input": skill.input.model_json_schema(),
                "output": skill.output.model_json_schema(mode="serialization"),
            }
            for skill in self._agent.skills
        }

    def _security(self) -> Json:
        settings = self._settings
        schemes = {}
        if settings.auth_token:
            schemes["token"] = {"description": "The token that the operator gave you."}
        if settings.auth_jwks_url:
            source = f"A JWT from {settings.auth_issuer[0]} for {settings.auth_audience[0]}."
            schemes["jwt"] = {"description": source, "bearerFormat": "JWT"}
        return {
            "securitySchemes": {
                name: {"httpAuthSecurityScheme": {"scheme": "bearer", **scheme}}
                for name, scheme in schemes.items()
            },
            "securityRequirements": [{"schemes": {name: {}}} for name in schemes],
        }


def base_url(request: Request, settings: ServerSettings) -> str:
    """The URL at which the request reached this server."""
    secure = settings.k_service or request.headers.get("x-forwarded-proto") == "https"
    url = request.base_url.replace(scheme="https") if secure else request.base_url
    return str(url).rstrip("/")
