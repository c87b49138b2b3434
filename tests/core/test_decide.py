"""`decide` alone: any facts, in any order, about any kind of cluster."""

import copy
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from nodetide.core import actions, facts, reasons
from nodetide.core.azure.errors import azure_reason
from nodetide.core.capacity.ledger import true_ledger
from nodetide.core.decide import decide
from nodetide.core.machines.lifecycle import LEGAL_MOVES
from nodetide.core.state import State
from nodetide.model.api.views import Enrolment, Report
from nodetide.model.records.cluster import Cluster, SizeFacts
from nodetide.model.records.ledger import Ledger, Resources
from nodetide.model.records.nodes import MachineState
from nodetide.model.records.rows import request_key
from tests.support import clusters

START = datetime(2027, 1, 4, tzinfo=UTC)
NODES = [f"lab-cpu-{number}" for number in range(1, 5)]
SIZES = {
    f"Standard_D{n}s_v5": SizeFacts(name=f"Standard_D{n}s_v5", vcpus=n, threads_per_core=2, memory_gib=4 * n)
    for n in (4, 2)
}
ERRORS = [azure_reason(code, "") for code in ("AllocationFailed", "VMStartTimedOut", "AuthorizationFailed", "New")]


@st.composite
def any_cluster(draw):
    spec = clusters.spec(
        scheduler=draw(st.sampled_from(["none", "slurm"])),
        max=draw(st.integers(1, 4)),
        min=draw(st.integers(0, 1)),
        sizes=[{"name": name, "price": size.vcpus / 10} for name, size in SIZES.items()],
        limits={"max_cores": draw(st.integers(4, 16)), "max_hourly_cost": draw(st.integers(4, 16)) / 10},
    )
    return Cluster(spec=spec, uid="u", revision=1, sizes=SIZES)


def any_fact(random, state, requests, now):
    """Mostly about machines and requests that exist, so that sequences get far."""
    pick, flip = random.choice, lambda: random.random() < 0.3
    some = random.sample(NODES, random.randint(1, len(NODES)))
    at = now - timedelta(seconds=pick([0, 0, 0, 5, 500]))
    machines = [machine for node in state.nodes.values() for machine in node.machines]
    request_id = f"r{random.randint(0, len(requests))}"
    form = pick([{"names": frozenset(some)}, {"pool": "cpu", "count": len(some)}])
    seen = ["absent", "present", "present", "present", "failed", "stopped", "deleting", "foreign"]
    options = [
        facts.Asked(id=request_id, at=at, origin="event", all_or_nothing=flip(), **form),
        *(facts.RequestDue(key=key, nodes=NODES) for key, request in requests.items() if request.state == "running"),
        facts.RequestDue(key=request_key(request_id), nodes=some),
        facts.Released(
            nodes=some[:1], at=pick([at, None]), force=flip(), closed=flip(), reason=pick([None, reasons.VM_FAILED])
        ),
        facts.Activity(nodes=some, at=at, busy=not flip()),
        facts.LaunchDue(nodes=NODES),
        facts.Kept(nodes=some[:1] * flip(), until=now + timedelta(seconds=30)),
        facts.Inspected(
            nodes=some, observations={m.vm: facts.Observation(at, pick(seen), pick(ERRORS)) for m in machines if flip()}
        ),
    ]
    for machine in machines:
        about = {"nodes": [machine.node]}
        for lease in machine.open_leases:
            answer = facts.Answer(pick(["accepted", "accepted", "refused", "later", "ambiguous"]), pick(ERRORS), 1)
            options.append(facts.LaunchAnswered(**about, lease=lease, answers={machine.vm: answer}))
        if machine.state in ("launching", "booting"):
            enrolment = Enrolment(credential_digest="0" * 64, address="127.0.0.9")
            options.append(facts.AgentEnrolled(**about, vm=machine.vm, enrolment=enrolment))
            options.append(facts.AgentReported(**about, vm=machine.vm, report=Report(status="ready")))
    return pick(options)


def steps(cluster, random):
    state, requests, now = State(cluster, Ledger()), {}, START
    for _ in range(80):
        now += timedelta(seconds=random.choice([1, 1, 1, 1, 40, 400]))
        fact = any_fact(random, state, requests, now)
        before = replace(state, request=requests.get(fact.request))
        outcome = decide(before, fact, now)
        if outcome.request:
            requests[outcome.request.key] = outcome.request
        nodes = {**state.nodes, **{node.name: node for node in outcome.nodes}}
        state = State(cluster, outcome.ledger or state.ledger, None, requests.get(fact.request), nodes)
        yield before, fact, now, outcome, state, requests


def machines_of(state):
    return [machine for node in state.nodes.values() for machine in node.machines]


runs = given(any_cluster(), st.integers(0, 2**32).map(Random))


@runs
def test_the_ledger_is_the_sum_of_the_machines_and_within_every_limit(cluster, random):
    for *_, state, requests in steps(cluster, random):
        ledger, machines = state.ledger, machines_of(state)
        assert ledger.held == sum((m.offering.room for m in machines if m.state != "gone"), Resources())
        assert ledger.leaving == sum((m.offering.room for m in machines if m.state == "deleting"), Resources())
        staying = sorted(m.node for m in machines if not m.is_leaving)
        assert staying == sorted(name for pool in ledger.pools.values() for name in pool.occupied)
        assert len(staying) <= cluster.spec.pools["cpu"].max
        assert ledger.held.cores <= cluster.spec.limits.max_cores
        assert ledger.held.cost <= round(cluster.spec.limits.max_hourly_cost * 1e6)
        searching = {name for name, node in state.nodes.items() if node.search}
        assert all(
            reservation.nodes <= requests[reservation.request].queued | searching for reservation in ledger.grants
        )
        assert searching <= {name for reservation in ledger.grants for name in reservation.nodes}
        assert true_ledger(state, requests, START) == ledger.model_copy(update={"revision": 1})


@runs
def test_a_busy_machine_is_taken_only_by_force_by_its_scheduler_or_because_it_is_dead(cluster, random):
    for before, fact, _, _, after, _ in steps(cluster, random):
        for node in before.nodes.values():
            was_working = node.busy and node.machine and node.machine.state in ("ready", "draining", "kept")
            if was_working and after.nodes[node.name].machine_named(node.machine.vm).is_leaving:
                match fact:
                    case facts.Released():
                        assert fact.force or (fact.closed and fact.at > node.busy_as_of)
                    case facts.Activity():
                        assert not fact.busy and fact.at > node.busy_as_of and not cluster.spec.head_decides  # noqa: PT018
                    case _:
                        assert fact.observations[node.machine.vm].status in ("absent", "stopped")


@runs
def test_every_call_to_azure_rests_on_a_row_of_the_same_commit(cluster, random):
    for _, fact, _, outcome, _, _ in steps(cluster, random):
        written = {machine.vm: machine for node in outcome.nodes for machine in node.machines}
        for action in outcome.actions:
            if isinstance(action, actions.Create):
                assert action.lease in written[action.machine.vm].open_leases
            elif isinstance(action, actions.Delete):
                assert written[action.machine.vm].state == "deleting"
                assert fact.observations[action.machine.vm].status not in ("absent", "foreign")


@runs
def test_a_fact_told_twice_starts_no_machine_and_makes_no_call_again(cluster, random):
    for _, fact, now, _, after, _ in steps(cluster, random):
        again = decide(after, fact, now)
        assert not [action for action in again.actions if isinstance(action, actions.Create | actions.Delete)]
        assert all(node.machines_planned == after.nodes[node.name].machines_planned for node in again.nodes)


@runs
def test_every_request_ends_by_its_deadline_with_its_nodes_or_a_reason(cluster, random):
    *_, (_, _, now, _, state, requests) = steps(cluster, random)
    for key, request in requests.items():
        for _ in range(2):
            due = facts.RequestDue(key=key, nodes=NODES)
            request = decide(replace(state, request=request), due, max(now, request.deadline)).request or request
        assert request.state != "running"
        assert (request.state == "complete") == (len(request.ready) == request.asked) == (request.reason is None)
        assert not (request.all_or_nothing and request.state == "partial")


@runs
def test_deciding_is_repeatable_and_changes_nothing_that_it_is_given(cluster, random):
    for before, fact, now, outcome, _, _ in steps(cluster, random):
        untouched = copy.deepcopy((before.ledger, before.nodes, before.request))
        assert decide(before, fact, now) == outcome
        assert (before.ledger, before.nodes, before.request) == untouched


def test_these_sequences_reach_every_state():
    cluster = Cluster(spec=clusters.spec(), uid="u", revision=1, sizes=SIZES)
    reached = {m.state for seed in range(10) for *_, s, _ in steps(cluster, Random(seed)) for m in machines_of(s)}
    assert reached == set(MachineState)


def test_the_docs_give_the_legal_moves():
    page = (clusters.PROJECT / "docs/internals/architecture.md").read_text()
    for state, moves in LEGAL_MOVES.items():
        row = next(line for line in page.splitlines() if line.startswith(f"| `{state}` |"))
        assert {word for word in MachineState if f"`{word}`" in row.split("|")[-2]} == moves
