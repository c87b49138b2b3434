"""How a request ends: complete, or with fewer nodes and the reason."""

from datetime import timedelta

from nodetide.core import reasons
from nodetide.core.state import Draft
from nodetide.model.reasons import Reason
from nodetide.model.records.ledger import Shortfall
from nodetide.model.records.requests import Request, RequestState

# Keeps a pool whose minimum cannot be had from launching in a tight loop.
TOP_UP_PAUSE = timedelta(minutes=1)
_REMEMBERED_SHORTFALLS = 3


def fall_short(request: Request, reason: Reason) -> None:
    if request.reason in (None, reasons.CANCELLED):
        request.reason = reason
    request.undoing = request.all_or_nothing


def finish_if_settled(draft: Draft, request: Request) -> None:
    if request.open_nodes:
        return
    request.state, request.finished_at = _final_state(request), draft.now
    if request.state == "complete":
        request.reason = None
    if request.reason and not reasons.is_intended(request.reason):
        others = [each for each in draft.ledger.shortfalls if each.reason.code != request.reason.code]
        latest = Shortfall(request=request.id, at=draft.now, reason=request.reason)
        draft.ledger.shortfalls = [*others, latest][-_REMEMBERED_SHORTFALLS:]
    if request.origin == "min" and request.pool and request.reason not in (None, reasons.CANCELLED):
        draft.pool(request.pool).no_top_up_before = draft.now + TOP_UP_PAUSE


def _final_state(request: Request) -> RequestState:
    if request.cancelled and request.ready_count < request.asked:
        return "cancelled"
    if request.ready:
        return "complete" if request.ready_count >= request.asked else "partial"
    return "cancelled" if request.reason == reasons.CANCELLED else "failed"
