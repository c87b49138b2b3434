"""The boot-failure breaker: a pool whose machines keep failing to boot is backed off whole."""

from datetime import datetime, timedelta

from nodetide.core import reasons
from nodetide.core.capacity.back_off import is_breaker
from nodetide.core.state import Draft
from nodetide.model.reasons import Reason
from nodetide.model.records.ledger import BackOff, Ledger, Scope
from nodetide.model.records.nodes import Machine

FAILURES_IN_A_ROW = 3
FIRST_PAUSE = timedelta(minutes=10)
LONGEST_PAUSE = timedelta(hours=1)


def is_news(ledger: Ledger, machine: Machine) -> bool:
    """The stragglers of a burst that has booted say nothing about its image, and its other nodes write no ledger."""
    booted_at = ledger.of_pool(machine.pool).booted_at
    return booted_at is None or machine.planned_at >= booted_at


def note_booted(draft: Draft, machine: Machine) -> None:
    if is_news(draft.ledger, machine):
        pool = draft.pool(machine.pool)
        pool.boot_failures, pool.booted_at = 0, draft.now
        if entry := _breaker(draft, machine.pool):
            draft.ledger.set_aside.remove(entry)
            draft.tell_head()


def note_boot_failure(draft: Draft, machine: Machine, cause: Reason) -> None:
    if not is_news(draft.ledger, machine):
        return
    pool, entry = draft.pool(machine.pool), _breaker(draft, machine.pool)
    pool.boot_failures += 1
    # Machines that were already on their way when it opened do not lengthen the pause.
    if pool.boot_failures < FAILURES_IN_A_ROW or (entry and machine.planned_at < entry.until):
        return
    pause = min(2 * (entry.until - entry.failed_at), LONGEST_PAUSE) if entry else FIRST_PAUSE
    if entry:
        draft.ledger.set_aside.remove(entry)
    reason = reasons.breaker_open(machine.pool, pool.boot_failures, cause)
    scope = Scope(pool=machine.pool)
    draft.ledger.set_aside.append(BackOff(scope=scope, reason=reason, failed_at=draft.now, until=draft.now + pause))
    draft.tell_head()


def with_a_fresh_start(ledger: Ledger, now: datetime) -> Ledger:
    """A changed cluster file may cure what was wrong with a pool. It does not bring Azure more capacity."""
    fresh = {"no_top_up_before": None, "boot_failures": 0, "booted_at": now, "renewed_at": None, "no_bulk_before": None}
    pools = {name: pool.model_copy(update=fresh) for name, pool in ledger.pools.items()}
    shortages = [entry for entry in ledger.set_aside if entry.scope.pool is None]
    return ledger.model_copy(update={"pools": pools, "set_aside": shortages, "shortfalls": []})


def _breaker(draft: Draft, pool: str) -> BackOff | None:
    return next((e for e in draft.ledger.set_aside if is_breaker(e) and e.scope.pool == pool), None)
