"""What a check finds."""

from collections.abc import Callable, Iterable
from typing import Literal

from pydantic import BaseModel, Field

from nodetide.control.ports import CloudError
from nodetide.model.errors import BadInput, OperationFailed
from nodetide.model.validation import KeyPath


class Finding(BaseModel):
    check: str = ""
    status: Literal["ok", "warning", "problem", "skipped"]
    code: str | None = None
    message: str
    advice: str | None = None
    # Of the cluster file.
    line: int | None = None
    path: KeyPath = Field((), exclude=True)


def problem(code: str, message: str, advice: str, path: KeyPath = ()) -> Finding:
    return Finding(status="problem", code=code, message=message, advice=advice, path=path)


def warning(code: str, message: str, advice: str, path: KeyPath = ()) -> Finding:
    return Finding(status="warning", code=code, message=message, advice=advice, path=path)


def passed(message: str) -> Finding:
    return Finding(status="ok", message=message)


def skipped(message: str, check: str = "") -> Finding:
    return Finding(check=check, status="skipped", message=message)


def checked(name: str, check: Callable[[], Iterable[Finding]], when_well: str) -> list[Finding]:
    """A check that breaks off keeps what it found, and the others still run. Pools share many findings."""
    found: dict[str, Finding] = {}
    try:
        for finding in check():
            found.setdefault(finding.message, finding)
    except CloudError as error:
        found[""] = problem(error.reason.code, f"Azure would not say: {error.reason.message}", error.reason.advice)
    except (BadInput, OperationFailed, OSError) as error:
        found[""] = problem("CannotCheck", str(error), "Mend this, and run `nodetide doctor` again.")
    return [each.model_copy(update={"check": name}) for each in found.values() or [passed(when_well)]]
