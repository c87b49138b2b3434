"""Options as people type them."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from nodetide.model.config.values import Duration
from nodetide.model.errors import BadInput
from nodetide.model.validation import errors_of

Command = TypeVar("Command", bound=BaseModel)


def parsed(shape: type[Command], option: str, **values: object) -> Command:
    """Only the one option can be wrong."""
    try:
        return shape.model_validate(values)
    except ValidationError as error:
        raise BadInput(f"{option} {errors_of(error, shape)[0].message}") from None


def all_parsed(shape: type[Command], options: Mapping[str, tuple[str, object]]) -> Command:
    """Each field comes with the option that gave it."""
    try:
        return shape.model_validate({field: value for field, (_, value) in options.items()})
    except ValidationError as error:
        errors = errors_of(error, shape)
        raise BadInput("\n".join(f"{options[str(each.path[0])][0]} {each.message}" for each in errors)) from None


def moment(option: str, text: str, now: datetime) -> datetime:
    """So long ago, or a date. That is in UTC unless it says otherwise."""
    try:
        ago = TypeAdapter(Duration).validate_python(text)
    except ValidationError:
        pass
    else:
        return now - ago
    try:
        time = datetime.fromisoformat(text.strip().upper().removesuffix("UTC").strip())
    except ValueError:
        examples = "such as 7d or 90m (at most 365d), or a date such as 2027-01-31 or 2027-01-31T18:00"
        raise BadInput(f"{option} must be how long ago, {examples}.") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)
