"""The metrics for nodes and their cost, from the last summary that this process made of each cluster."""

import time
from collections.abc import Iterator
from functools import partial

from opentelemetry import metrics

from nodetide.core.reports.usage import amount_of
from nodetide.model.records.summary import CONDITIONS, Summary

# After this another instance has taken over, or the cluster is gone.
_SECONDS_CURRENT = 90

_Figure = tuple[str, float, dict[str, str]]
_latest: dict[str, tuple[float, list[_Figure]]] = {}


def note_summary(cluster: str, pools: list[str], summary: Summary) -> None:
    figures = [figure for pool in {*pools, *summary.pools} for figure in _figures_of(cluster, pool, summary)]
    _latest[cluster] = time.monotonic(), figures


def _figures_of(cluster: str, pool: str, summary: Summary) -> Iterator[_Figure]:
    where, counts = {"cluster": cluster, "pool": pool}, summary.pools.get(pool, {})
    for condition in CONDITIONS:
        yield "nodes", counts[condition].count if condition in counts else 0, where | {"state": condition}
    billed = [each for each in summary.billed if each.pool == pool]
    yield "cost.unpriced", sum(each.machines for each in billed if each.price is None), where
    # A rate that is unknown is not zero.
    if (rate := amount_of((each.machines, each.price) for each in billed).at_least) is not None:
        yield "cost.rate", float(rate), where


def _observe(gauge: str, _: metrics.CallbackOptions) -> list[metrics.Observation]:
    current = (figures for at, figures in list(_latest.values()) if time.monotonic() < at + _SECONDS_CURRENT)
    return [metrics.Observation(value, where) for figures in current for name, value, where in figures if name == gauge]


for _name, _unit, _meaning in (
    ("nodes", "{node}", "Nodes in each state"),
    ("cost.rate", "1/h", "What the machines that have a price cost per hour"),
    ("cost.unpriced", "{machine}", "Machines that the cost rate leaves out"),
):
    metrics.get_meter("nodetide").create_observable_gauge(
        f"nodetide.{_name}", [partial(_observe, _name)], _unit, _meaning
    )
