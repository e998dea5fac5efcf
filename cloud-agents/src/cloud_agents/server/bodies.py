"""Parsing and validation of request bodies."""

import json
from typing import Annotated, Any, TypeVar

from a2a.utils.errors import InvalidParamsError, JSONParseError
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from cloud_agents.json_hooks import whole_if_possible, without_repeats

# A2A 1.0 is built on protocol buffers, which cannot nest much deeper.
MAX_NESTING = 30
ID_PATTERN = r"^[^\x00-\x1f\x7f]{1,256}$"

Json = dict[str, Any]
Id = Annotated[str, Field(pattern=ID_PATTERN)]
OptionalId = Annotated[Id | None, BeforeValidator(lambda value: None if value == "" else value)]

# pydantic's messages for these errors would show an internal class name and a regex.
_WORDING = {
    "model_type": "must be an object",
    "string_pattern_mismatch": "must be 1 to 256 printable characters",
}


class Body(BaseModel):
    """Reads `context_id` and `contextId` alike."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, coerce_numbers_to_str=True
    )


ModelT = TypeVar("ModelT", bound=BaseModel)


def read(model: type[ModelT], value: object) -> ModelT:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise InvalidParamsError(describe_errors(error)) from None


def describe_errors(error: ValidationError) -> str:
    """Names the first few invalid fields, without their values."""
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))[:100] or 'params'}: "
        + _WORDING.get(problem["type"], problem["msg"])
        for problem in error.errors()[:5]
    )


def read_json(body: bytes | str) -> Any:
    """Accepts only JSON that is unambiguous and that every protocol can serialize again."""
    try:
        value = json.loads(
            body,
            object_pairs_hook=without_repeats,
            parse_int=_integer,
            parse_float=whole_if_possible,
        )
        _check_nesting(value)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except RecursionError:
        raise JSONParseError(f"Invalid JSON: nested over {MAX_NESTING} levels deep") from None
    except ValueError as error:
        raise JSONParseError(f"Invalid JSON: {error}") from None
    return value


def _integer(digits: str) -> int:
    if len(digits) > 100:
        raise ValueError("a number has over 100 digits")
    return int(digits)


def _check_nesting(value: object) -> None:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        if not nested:
            return
        level = [
            child for item in nested for child in (item.values() if type(item) is dict else item)
        ]
    raise RecursionError
