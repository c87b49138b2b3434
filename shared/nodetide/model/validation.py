"""Turns pydantic's complaints into errors that say where and what, in plain words."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from nodetide.model.errors import BadInput

KeyPath = tuple[str | int, ...]

# At the usual 0.6, `features` passes for a misspelt `azure`.
_CLOSE = 0.75
_PLAIN_WORDS = {
    "model_type": "must be a mapping of keys to values",
    "model_attributes_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "string_type": "must be text. If it looks like a number, put it in quotes",
    "int_type": "must be a whole number",
    "int_parsing": "must be a whole number",
    "int_from_float": "must be a whole number",
    "float_type": "must be a number, such as 0.77",
    "float_parsing": "must be a number, such as 0.77",
    "too_short": "must not be empty",
    "list_type": "must be a list",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
}


class FieldError(BaseModel):
    path: KeyPath
    message: str

    def __str__(self) -> str:
        where = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:60]}" for step in self.path)
        return f"{where.removeprefix('.')}: {self.message}" if where else self.message


class Invalid(BadInput):
    def __init__(self, errors: list[FieldError]) -> None:
        super().__init__("; ".join(map(str, errors)))
        self.errors = errors


def closest(word: str, choices: Iterable[str]) -> str | None:
    spellings = {choice.lower(): choice for choice in choices}
    typed = word[:80].lower()
    # A word that is cut short, or a short one with two letters swapped, has a low ratio and is still close.
    matches = [choice for choice in spellings if sorted(choice) == sorted(typed) or choice.startswith(typed)]
    matches = difflib.get_close_matches(typed, matches or spellings, n=1, cutoff=0.5 if matches else _CLOSE)
    return spellings[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    match = closest(word, choices)
    return f" Did you mean {match}?" if match else ""


def errors_of(error: ValidationError, model: type[BaseModel]) -> list[FieldError]:
    """Values are never quoted back: one of them may be a secret pasted in the wrong place."""
    details = error.errors(include_url=False)
    # A misspelt key is one error, not an unknown key and a missing one.
    meant = {
        (*detail["loc"][:-1], closest(str(detail["loc"][-1]), _keys_at(model, detail["loc"][:-1])))
        for detail in details
        if detail["type"] == "extra_forbidden"
    }
    return [
        FieldError(path=tuple(step for step in detail["loc"] if step != "[key]"), message=_words(detail, model))
        for detail in details
        if not (detail["type"] == "missing" and detail["loc"] in meant)
    ]


def _words(detail: ErrorDetails, model: type[BaseModel]) -> str:
    if detail["type"] == "extra_forbidden":
        keys = _keys_at(model, detail["loc"][:-1])
        # Inside {...}, a comma ends the value, and what follows it reads as a key with none.
        cut = " If it is part of a value with commas, put that in quotes." if detail["input"] is None else ""
        return (
            "unknown key."
            + (did_you_mean(str(detail["loc"][-1]), keys) or f" The keys here are {', '.join(sorted(keys))}.")
            + cut
        )
    if detail["type"] == "invalid_key":
        return "is a number where a key belongs. Write a decimal with a point, as in 0.78, and thousands as in 5000"
    if detail["type"] == "missing":
        return "is required"
    if detail["input"] is None:
        return "has no value"
    if detail["type"] == "too_long":
        return f"must have {detail['ctx']['max_length']} entries at most"
    if detail["type"] in _PLAIN_WORDS:
        return _PLAIN_WORDS[detail["type"]]
    return detail["msg"].removeprefix("Value error, ").replace("Input should", "must")


def _keys_at(model: type[BaseModel], path: KeyPath) -> list[str]:
    shape: Any = model
    for step in path:
        shape = shape.model_fields[step].annotation if _is_model(shape) else get_args(shape)[-1]
        while get_origin(shape) is Annotated or type(None) in get_args(shape):
            shape = get_args(shape)[0]
    return [field.alias or name for name, field in shape.model_fields.items()]


def _is_model(shape: object) -> bool:
    return isinstance(shape, type) and issubclass(shape, BaseModel)
