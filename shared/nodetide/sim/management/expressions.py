"""The expressions of ARM templates, with the functions that ours use."""

import base64
import hashlib
import re
import uuid
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

from nodetide.sim.compute.arm import ArmError

Functions = Mapping[str, Callable[..., Any]]
_Lazy = Callable[[], Any]

_TOKEN = re.compile(r"'(?:[^']|'')*'|-?\d+|\w+|\S")
_GUID_NAMESPACE = uuid.UUID("11fb06fb-712d-4ddd-98c7-e71bbd588830")


def invalid(message: str) -> ArmError:
    return ArmError(400, "InvalidTemplate", message)


def typed_path(resource_type: str, *names: str) -> str:
    provider, *types = resource_type.split("/")
    if len(types) != len(names) or not all(names):
        raise invalid(f"{resource_type} takes {len(types)} names, and has {names}.")
    return "/".join(["/providers", provider, *chain.from_iterable(zip(types, names, strict=True))])


_PURE: Functions = {
    "concat": lambda *arrays: list(chain.from_iterable(arrays)),
    "createArray": lambda *items: list(items),
    "createObject": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "empty": lambda value: not value,
    "equals": lambda left, right: left == right,
    "extensionResourceId": lambda scope, *rest: scope + typed_path(*rest),
    "false": lambda: False,
    "format": str.format,
    "guid": lambda *parts: str(uuid.uuid5(_GUID_NAMESPACE, "-".join(parts))),
    "length": len,
    "not": lambda value: not value,
    "null": lambda: None,
    "or": lambda *values: any(values),
    "replace": str.replace,
    "split": str.split,
    "true": lambda: True,
    "union": lambda *objects: {key: value for each in objects for key, value in each.items()},
    # Of Azure's length and alphabet. Its own hash is not documented.
    "uniqueString": lambda *parts: (
        base64.b32encode(hashlib.sha256(repr(parts).encode()).digest())[:13].decode().lower()
    ),
}


def is_expression(value: object) -> bool:
    return isinstance(value, str) and value.startswith("[") and value.endswith("]") and not value.startswith("[[")


def evaluate(expression: str, functions: Functions) -> Any:
    try:
        return _Parser(expression[1:-1], {**_PURE, **functions}).value()()
    except (LookupError, TypeError, ValueError) as error:
        raise invalid(f"{expression[:200]} cannot be evaluated: {error!r}") from None


class _Parser:
    """Gives closures, since `if` evaluates only one of its branches."""

    def __init__(self, text: str, functions: Functions) -> None:
        self._tokens, self._functions = _TOKEN.findall(text)[::-1], functions

    def value(self) -> _Lazy:
        token = self._tokens.pop()
        if token.startswith("'"):
            return lambda: token[1:-1].replace("''", "'")
        if token.lstrip("-").isdecimal():
            return lambda: int(token)
        found = self._call(token)
        while self._tokens and self._tokens[-1] in ".[":
            found = self._member(found)
        return found

    def _call(self, name: str) -> _Lazy:
        arguments = []
        while self._tokens.pop() != ")":
            if self._tokens[-1] != ")":
                arguments.append(self.value())
        if name == "if":
            return lambda: arguments[1 if arguments[0]() else 2]()
        function = self._functions[name]
        return lambda: function(*(argument() for argument in arguments))

    def _member(self, owner: _Lazy) -> _Lazy:
        if self._tokens.pop() == ".":
            name = self._tokens.pop()
            return lambda: owner()[name]
        index = self.value()
        self._tokens.pop()
        return lambda: owner()[index()]
