"""The file that `MODEL_SCRIPT` names."""

from typing import Self

from pydantic import BaseModel, Field, JsonValue, TypeAdapter, ValidationError, model_validator

from cloud_agents.llm.model import ModelError
from cloud_agents.llm.notes import problems
from cloud_agents.settings.groups import ModelSettings


class ScriptedReply(BaseModel, extra="forbid"):
    tool: str | None = None
    args: dict[str, JsonValue] = {}
    text: str | None = None
    value: JsonValue = Field(None, alias="json")

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if sum(part is not None for part in (self.tool, self.text, self.value)) != 1:
            raise ValueError("a reply has exactly one of `tool`, `text` and `json`")
        return self


class ScriptedChat(BaseModel, extra="forbid"):
    when: str = ""
    replies: list[ScriptedReply]


def load_script(settings: ModelSettings) -> list[ScriptedChat]:
    path = settings.model_script
    assert path
    try:
        return TypeAdapter(list[ScriptedChat]).validate_json(path.read_text("utf-8-sig"))
    except OSError as error:
        raise ModelError(f"MODEL_SCRIPT {path} cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ModelError(f"MODEL_SCRIPT {path} is not UTF-8: save it as UTF-8") from error
    except ValidationError as error:
        raise ModelError(f"MODEL_SCRIPT {path} is not a script: {problems(error)}") from error
