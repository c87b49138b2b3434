"""The kinds of value with which a pool is mixed, and offered to a scheduler."""

import math
import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema

from nodetide.model.config import values
from nodetide.model.config.values import matching

DEFAULT_SHARES = [0.7, 0.2, 0.05, 0.05]
MAX_SLOTS = 1024


def _attribute(value: Any) -> bool | int | float | str:
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, str) and re.fullmatch(r"[\w.:+/@-]{1,200}", value, re.ASCII):
        return value
    raise ValueError("must be a number, true, false, or one word of letters, digits and . : + / @ _ -")


def _share(value: Any) -> Any:
    is_percentage = isinstance(value, str) and re.fullmatch(r"\d{1,3}(\.\d+)? ?%", value)
    return float(value[:-1]) / 100 if is_percentage else value


Slots = Annotated[values.Count, Field(ge=1, le=MAX_SLOTS)]
Strategy = Annotated[Literal["price", "capacity", "weighted"], BeforeValidator(values.lower_case)]
Shares = Annotated[
    list[Annotated[values.Money, Field(gt=0), BeforeValidator(_share)]],
    Field(min_length=1, max_length=50),
    BeforeValidator(values.as_list),
]
Attributes = Annotated[
    dict[
        Annotated[str, matching(r"(?a:[a-z_][\w.-]{0,63})", "must be a resource's name, such as ncpus")],
        Annotated[
            bool | int | float | str,
            PlainValidator(_attribute),
            WithJsonSchema({"type": ["boolean", "number", "string"]}),
        ],
    ],
    Field(max_length=50),
]
Queue = Annotated[str, matching(r"(?a:\w[\w.-]{0,99})", "must be a queue's name, such as all.q")]
HostGroup = Annotated[
    str,
    matching(
        r"(?a:@\w[\w.-]{0,99})", "must be a host group's name, such as cloud", lambda name: "@" + name.removeprefix("@")
    ),
]
