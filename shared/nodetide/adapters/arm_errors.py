"""Turns what Azure's management SDKs raise into a `CloudError`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from azure.core.exceptions import AzureError, ClientAuthenticationError, HttpResponseError

from nodetide.adapters.causes import cause_of
from nodetide.adapters.compute_answers import DEFAULT_RETRY_AFTER, read_error
from nodetide.control.ports import CloudError
from nodetide.core.azure.errors import azure_reason

# Other codes come with a 404 too, such as SubscriptionNotFound. Those say nothing about the VM.
_ABSENT = ("ResourceNotFound", "NotFound", "ResourceGroupNotFound")


@contextmanager
def classified() -> Iterator[None]:
    try:
        yield
    except HttpResponseError as error:
        raise _from_answer(error) from None
    except AzureError as error:
        raise CloudError(azure_reason("NoAnswer", f"Azure: {cause_of(error)}", 503), definite=False) from None


def _from_answer(error: HttpResponseError) -> CloudError:
    response: Any = error.response
    if response is None:
        # The identity gave no token, so no call was made. Or an answer broke off.
        no_call = isinstance(error, ClientAuthenticationError)
        reason = azure_reason("NoToken" if no_call else "NoAnswer", cause_of(error), 401 if no_call else 503)
        return CloudError(reason, definite=no_call, retry_after=DEFAULT_RETRY_AFTER if no_call else None)
    return read_error(response.status_code, response.text(), response.headers.get("Retry-After"))


@contextmanager
def absence_is_fine() -> Iterator[None]:
    try:
        yield
    except CloudError as error:
        if error.reason.code not in _ABSENT:
            raise
