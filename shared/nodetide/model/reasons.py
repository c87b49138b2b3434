"""Why something failed, in a form that a person can act on."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

Kind = Literal[
    "capacity", "quota", "throttled", "permission", "config", "boot",
    "evicted", "unhealthy", "limit", "timeout", "transient", "unknown",
]  # fmt: skip

BUDGET_EXHAUSTED_CODE = "BudgetExhausted"

# Messages come from outside and are copied into many rows.
MAX_MESSAGE_LENGTH = 600
_TAIL_LENGTH = 220
_SECRET_NAME = r"\bsig|AccountKey|SharedAccessKey|access_key|api_?key|passw(?:or)?d|secret|token"
_SECRET = re.compile(rf"""(?i)({_SECRET_NAME})=(?:\\?"[^"\n]{{1,500}}"|'[^'\n]{{1,500}}'|[^&;\s"']+)""")
_PASSWORD_IN_URL = re.compile(r"(://[^/\s:@]{0,200}):[^/\s@]{1,500}@")


class Reason(BaseModel):
    model_config = ConfigDict(frozen=True)

    code: str
    kind: Kind
    message: str
    advice: str

    @field_validator("code", "advice")
    @classmethod
    def _whole_characters(cls, text: str) -> str:
        return text.encode(errors="replace").decode()

    @field_validator("message")
    @classmethod
    def _fit_to_keep(cls, message: str) -> str:
        message = fit_to_store(message)
        if len(message) <= MAX_MESSAGE_LENGTH:
            return message
        # A script's output has its cause at the end.
        return f"{message[: MAX_MESSAGE_LENGTH - _TAIL_LENGTH - 5]} ... {message[-_TAIL_LENGTH:]}"


# Such as 4-7,9. A long list is cut short, so it comes with a count.
JobNumbers = Annotated[str, Field(pattern=r"^\d{1,18}([,-]\d{1,18})*$", max_length=2000)]


def job_numbers(numbers: Iterable[int], most_characters: int) -> str:
    text = ""
    for _, run in groupby(enumerate(sorted(set(numbers))), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in run)
        text += f",{first}-{rest[-1]}" if rest else f",{first}"
        if len(text) > most_characters:
            break
    return text[1:]


class Unmet(BaseModel):
    """Waiting jobs for which no node is started."""

    jobs: JobNumbers
    count: int
    reason: Reason

    def has(self, job: int) -> bool:
        spans = (piece.split("-") for piece in self.jobs.split(","))
        return any(int(span[0]) <= job <= int(span[-1]) for span in spans)


def fit_to_store(text: str) -> str:
    """Lone surrogates are valid in JSON, and in no row or exported log."""
    return without_secrets(text).encode(errors="replace").decode()


def without_secrets(text: str) -> str:
    """Azure's errors repeat the URLs and connection strings that they were given."""
    # Each row that is read passes here, and the search is slow.
    return _PASSWORD_IN_URL.sub(r"\1:...@", _SECRET.sub(r"\1=...", text) if "=" in text else text)
