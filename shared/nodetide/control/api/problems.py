"""Errors, as RFC 9457 problem details."""

import json
import logging
from http import HTTPStatus

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from nodetide.control.admin.clusters import Overtaken, Refused, Unseen
from nodetide.control.triggers.agents import Unauthorised
from nodetide.model.errors import PROBLEM_TYPE, BadInput, Forbidden, NotFound, OperationFailed
from nodetide.model.validation import FieldError, Invalid

log = logging.getLogger(__name__)


# The first that fits counts.
STATUSES: dict[type[Exception], int] = {
    Unauthorised: 401,
    Forbidden: 403,
    NotFound: 404,
    Overtaken: 412,
    Unseen: 428,
    Refused: 409,
    Invalid: 422,
    RequestValidationError: 422,
    BadInput: 400,
    OperationFailed: 503,
}


class ProblemDetails(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    faults: list[FieldError] | None = None


def status_for(error: Exception) -> int:
    if isinstance(error, HTTPException):
        return error.status_code
    return next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 500)


async def answer_to(request: Request, error: Exception) -> Response:
    status = status_for(error)
    match error:
        case Unauthorised():
            return problem(status, "The credential is missing, wrong or expired.", {"WWW-Authenticate": "Bearer"})
        case RequestValidationError() | Invalid() if _is_not_called_json(request):
            return problem(415, "Send the body as JSON, with `Content-Type: application/json`.")
        case RequestValidationError() if error.errors()[0]["type"] == "json_invalid":
            where = error.errors()[0]["loc"][-1]
            return await answer_to(
                request, Invalid([FieldError(path=(), message=f"The body is not JSON, at character {where}.")])
            )
        case RequestValidationError():
            faults = [
                FieldError(path=each["loc"][1:], message=each["msg"].removeprefix("Value error, "))
                for each in error.errors()
            ]
            return await answer_to(request, Invalid(faults))
        case Invalid():
            return problem(status, str(error), faults=error.errors)
        case HTTPException():
            return problem(status, error.detail, dict(error.headers or {}))
    if status == HTTPStatus.SERVICE_UNAVAILABLE:
        log.warning("%s %r failed: %s", request.method, request.url.path, error)
    return problem(status, str(error))


def _is_not_called_json(request: Request) -> bool:
    return request.headers.get("Content-Length", "0") != "0" and "json" not in request.headers.get("Content-Type", "")


def problem(
    status: int, detail: str, headers: dict[str, str] | None = None, faults: list[FieldError] | None = None
) -> Response:
    # Not validated, and escaped to ASCII: a message may quote half a surrogate pair.
    body = ProblemDetails.model_construct(title=HTTPStatus(status).phrase, status=status, detail=detail, faults=faults)
    return Response(json.dumps(body.model_dump(exclude_none=True)), status, headers, PROBLEM_TYPE)
