"""The caller's own: who they are, a session for the web page, and a test of the webhook."""

from fastapi import APIRouter

from nodetide.control.api.access import Bearer, TheCaller, TheContext
from nodetide.control.api.auth import session_for, ticket_for
from nodetide.control.api.guard import changes, guarded_router, reads, require
from nodetide.control.reports.alerts import send_test_alert
from nodetide.model.api.callers import Caller
from nodetide.model.api.views import Pass

router = guarded_router("callers")
ticket_router = APIRouter(tags=["callers"])


@router.get("/me", openapi_extra=reads())
def show_caller(caller: TheCaller) -> Caller:
    return caller


@router.post("/tickets", openapi_extra=reads())
def make_ticket(context: TheContext, caller: TheCaller, token: Bearer) -> Pass:
    """For the web page's address. It is good once, for two minutes."""
    return ticket_for(context, caller, token)


@ticket_router.post("/sessions")
def open_session(context: TheContext, ticket: Bearer) -> Pass:
    """Takes a ticket as its bearer token."""
    return session_for(context, ticket)


@router.post("/alerts/test", openapi_extra=changes("admin", "test alert"))
def test_alert(context: TheContext, caller: TheCaller) -> None:
    require(caller, "admin", None)
    send_test_alert(context)
