"""Node-hours and money by job, user or account."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Literal, get_args

from nodetide.control.context import Context
from nodetide.control.jobs.usage import job_days
from nodetide.control.reports.costs import metered_time, spending_of, whole_of
from nodetide.core.jobs.costs import Bill, Payer, Sum, bills_of, spread
from nodetide.core.reports.usage import HOUR, amount_of, ceiling, floor
from nodetide.model.api.reports import CostLine, CostReport, Evicted, SizeCost, Use
from nodetide.model.errors import BadInput
from nodetide.model.records.jobs import Charge

PayerSplit = Literal["job", "user", "account"]

_MOST_LINES = 50_000
_PAYERS: dict[PayerSplit, Callable[[Charge], Payer]] = {
    "job": lambda charge: (charge.job, charge.user, charge.account),
    "user": lambda charge: (None, charge.user, None),
    "account": lambda charge: (None, None, charge.account),
}


def job_cost_report(
    context: Context, clusters: Sequence[str], since: datetime, until: datetime, by: PayerSplit, spreads: bool = False
) -> CostReport:
    since, until, lines = floor(since, HOUR), ceiling(until, HOUR), list[CostLine]()
    currencies = set[str]()
    for cluster in sorted(clusters):
        # The jobs first, so that the meter has got at least as far.
        days, meter = job_days(context, cluster, since, until, with_jobs=by == "job")
        time = metered_time(context, cluster, since, until)
        bills = bills_of(time.metered, days, meter, _PAYERS[by], context.runtime.now())
        if len(lines) + len(bills.payers) > _MOST_LINES:
            raise BadInput(f"A report has at most {_MOST_LINES:,} lines. Ask for a shorter period, or one cluster.")
        if spreads:
            spread(bills)
        for payer in sorted(bills.payers, key=lambda payer: (int(payer[0] or 0), payer[1] or "", payer[2] or "")):
            lines.append(_line(cluster, time.currency, "jobs", payer, bills.payers[payer]))
        for use in (use for use in get_args(Use) if use in bills.overhead):
            lines.append(_line(cluster, time.currency, use, (None, None, None), bills.overhead[use]))
        currencies.add(time.currency)
    return CostReport(since=since, until=until, lines=lines, **dict(whole_of(lines, currencies)))


def _line(cluster: str, currency: str, use: Use, payer: Payer, bill: Bill) -> CostLine:
    by_size = defaultdict[tuple[str, str], Sum](Sum)
    for ((_, size, priority), _), each in bill.sums.items():
        by_size[size, priority].include(each)
    parts = ((phase, *part) for (_, phase), each in bill.sums.items() for part in each.parts)
    lost, evicted = bill.evicted, None
    if runs := round(bill.evicted_runs):
        evicted = Evicted(runs=runs, node_hours=round(lost.hours, 6), cost=amount_of(lost.parts, currency))
    return CostLine(
        cluster=cluster,
        pool=None,
        size=None,
        priority=None,
        job=payer[0],
        user=payer[1],
        account=payer[2],
        use=use,
        sizes=list(_size_costs(by_size.items(), currency)),
        evicted=evicted,
        **dict(spending_of(parts, currency)),
    )


def _size_costs(sums: Iterable[tuple[tuple[str, str], Sum]], currency: str) -> Iterable[SizeCost]:
    for (size, priority), each in sorted(sums, key=lambda pair: -pair[1].hours):
        yield SizeCost(
            size=size, priority=priority, node_hours=round(each.hours, 6), cost=amount_of(each.parts, currency)
        )
