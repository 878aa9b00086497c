"""The pydantic settings shared by everything that a plugin sends to the host."""

from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

_ERROR_MESSAGES = {
    "model_type": "Input should be an object",
    "dict_type": "Input should be an object",
    "extra_forbidden": "Unknown field",
}

Item = TypeVar("Item")
Items = Annotated[list[Item], Field(fail_fast=True)]


class Schema(BaseModel):
    """A strict, frozen model with camelCase aliases, whose errors omit the input."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        allow_inf_nan=False,
        defer_build=True,
        frozen=True,
        hide_input_in_errors=True,
        strict=True,
    )


class ClosedSchema(Schema):
    """A schema that rejects unknown fields."""

    model_config = ConfigDict(extra="forbid")


def limit_length(length: int) -> Any:
    """Returns a validator for at most `length` characters. Unlike `max_length`, it accepts lone surrogates."""

    def check_length(text: str) -> str:
        if len(text) > length:
            raise ValueError(f"must be at most {length:,} characters")
        return text

    return AfterValidator(check_length)


def format_validation_error(error: ValidationError, root: str) -> str:
    """Formats `error` as a line with a path from `root`, such as `manifest.settings[0].key: Field required`."""
    if error.error_count() > 1000:
        return f"{root}: more than 1,000 fields are invalid"
    detail = error.errors(include_url=False, include_input=False, include_context=False)[0]
    path = "".join(f"[{segment}]" if isinstance(segment, int) else f".{segment[:80]}" for segment in detail["loc"])
    message = _ERROR_MESSAGES.get(detail["type"]) or detail["msg"].removeprefix("Value error, ")
    return f"{root}{path}: {message}"
