"""What the service makes of Slurm's output, and of replies that come late. Real Slurm is in end_to_end."""

from datetime import UTC, datetime, timedelta

import pytest

from nodetide.head.slurm import scheduler
from nodetide.head.slurm.commands import SlurmCommands
from nodetide.head.slurm.memory import MemoryFile
from nodetide.head.slurm.prolog import PrologFiles
from nodetide.head.slurm.scheduler import Slurm
from nodetide.head.slurm.snapshot import pause_after
from nodetide.model.errors import OperationFailed
from nodetide.model.messages.events import NodeHealth
from nodetide.model.messages.replies import Fit, Hold, Order, Reply
from nodetide.model.reasons import Reason

NODE = "lab-cpu-1"
OFF, STARTING = "idle+cloud+powered_down", "allocated+cloud+not_responding+powering_up"
IDLE, BUSY = "idle+cloud", "allocated+cloud"


class Recorded(SlurmCommands):
    def __init__(self):
        self.output, self.updates = {"sinfo": "", "squeue": "", "scontrol": ""}, []
        self.refused = set()

    def comment_of(self, job):
        return "mine nodetide: An earlier cause"

    def _run(self, *command):
        if command[1] == "update":
            if self.refused.intersection(command):
                raise OperationFailed("scontrol failed")
            self.updates.append(command[3] if "Priority=0" not in command else " ".join(command[3:]))
        elif command[1] in ("release", "notify"):
            self.updates.append(command[1])
        return self.output[command[0]]


def job(number, state, nodes="", requeue=1, batch=1, priority=1, count=1):
    """A row of squeue."""
    return f"{number}|{state}|{nodes}|{number}|{batch}|{requeue}|{priority}|{count}|cpu|N/A|\n"


class Head:
    def __init__(self, folder):
        self.commands, self.now, self._path = Recorded(), datetime(2027, 1, 4, tzinfo=UTC), folder / "memory"
        self._prologs = PrologFiles("lab")
        self.restart()

    def restart(self):
        self.slurm = Slurm("lab", MemoryFile(self._path), self.commands, self._prologs)

    def sees(self, state, reason="none", jobs=""):
        self.now += timedelta(seconds=1)
        self.commands.output |= {
            "sinfo": f"{NODE}|{state}|4|15360|{reason}|~\nlab-static-1|idle|1|1|none|~\n",
            "squeue": jobs,
        }
        return self.slurm.look(self.now, self.now)[0]

    def loses(self, kind):
        reason = Reason(code="No", kind=kind, message="Not\nnow.", advice="Later.")
        return self.obeys(Reply(orders=[Order(do="lost", node=NODE, reason=reason)], basis=self.now))

    def hears(self, count, reason=None):
        """How many of the waiting jobs fit."""
        return self.obeys(Reply(fits=[Fit(nodes={"cpu": 1}, count=count, reason=reason)], basis=self.now))

    def order(self, do, machine):
        planned_at = datetime(2027, 1, 1, machine, tzinfo=UTC)
        order = Order(do=do, node=NODE, vm=f"vm-{machine}", planned_at=planned_at, address=f"127.0.0.{machine}")
        return Reply(orders=[order], basis=self.now)

    def obeys(self, reply):
        self.commands.updates.clear()
        self.slurm.obey([reply])
        return self.commands.updates


@pytest.fixture
def head(tmp_path):
    return Head(tmp_path)


def test_busy_comes_from_the_job_list_as_well_as_the_nodes_state(head):
    assert head.sees(IDLE, jobs=job(1, "PENDING")).named_nodes() == head.sees(IDLE).idle == {NODE}
    assert head.sees(IDLE, jobs=job(1, "RUNNING", "lab-cpu-[1-2]")).busy == {NODE}
    assert head.sees(OFF, jobs=job(1, "SUSPENDED", NODE)).busy == {NODE}
    assert head.sees(STARTING, jobs=job(1, "CONFIGURING", NODE)).starting == {NODE}


@pytest.mark.parametrize(
    "output",
    [{"sinfo": f"{NODE}|{OFF}|4|15360|none|~\nlab-cpu-2|id"}, {"sinfo": ""}, {"squeue": "1|RUNNING|lab-cpu-1"}],
)
def test_output_that_is_cut_off_is_an_error_and_not_a_snapshot(head, output):
    head.sees(IDLE)
    head.commands.output |= output
    with pytest.raises(OperationFailed):
        head.slurm.look(head.now, head.now)


@pytest.mark.parametrize("do", ["lost", "close", "address"])
def test_a_late_reply_about_an_old_machine_spares_its_successor(head, do):
    head.sees(STARTING)
    head.obeys(head.order("address", 1))
    late = head.order(do, 1)
    head.sees(OFF)
    head.sees(STARTING)
    assert head.obeys(late) == []

    assert head.obeys(head.order("address", 2)) == ["NodeAddr=127.0.0.2"]
    head.restart()
    head.sees(BUSY)
    assert head.obeys(head.order(do, 1)) == []


def test_a_job_is_ended_only_for_the_machine_that_it_is_known_to_run_on(head):
    head.sees(BUSY)
    assert head.obeys(head.order("lost", 1)) == ["State=POWER_DOWN_ASAP"]
    head.obeys(head.order("address", 1))
    assert head.obeys(head.order("lost", 1)) == ["State=DOWN", "State=POWER_DOWN_FORCE"]


def test_a_node_that_is_still_powering_down_is_woken_once_it_is_off(head):
    head.sees("idle+cloud+powering_down")
    assert head.obeys(head.order("wake", 1)) == []
    head.sees(OFF)
    assert head.obeys(head.order("wake", 1)) == ["State=POWER_UP"]


@pytest.mark.parametrize(
    ("reason", "updates"), [("ResumeTimeout reached", ["State=POWER_DOWN"]), ("held by\nthe | admin", [])]
)
def test_a_node_left_down_by_a_failed_start_is_powered_down_and_an_admins_is_not(head, reason, updates):
    assert head.sees("down+cloud+powered_down", reason).unavailable == {NODE}
    assert head.commands.updates == updates


def test_an_admins_drain_is_restored_even_if_the_service_was_away(head):
    head.sees(f"{BUSY}+drain", "ticket 7")
    head.restart()
    head.sees(OFF, "ticket 7")
    assert head.commands.updates == ["State=DRAIN"]


@pytest.mark.parametrize(("drained", "resumed"), [(f"{OFF}+drain", OFF), (f"{IDLE}+drain", IDLE)])
def test_an_admins_resume_ends_their_drain_even_where_slurm_keeps_the_reason(head, drained, resumed):
    head.sees(drained, "ticket 7")
    head.sees(resumed, "ticket 7")
    head.sees("idle+cloud+powering_down", "ticket 7")
    assert "State=DRAIN" not in head.commands.updates


def test_a_reason_that_slurm_keeps_does_not_hide_a_reboot(head):
    head.sees(IDLE, "ticket 7")
    assert head.commands.updates == ["Reason=nodetide: back in service"]
    head.sees("down+cloud", "nodetide: back in service : reboot complete")
    head.sees("down+cloud", "nodetide: back in service")
    assert head.commands.updates[1:] == ["State=RESUME"]


@pytest.mark.parametrize(("kind", "released"), [("capacity", ["StartTime=now"]), ("config", [])])
def test_a_requeued_job_is_told_why_and_released_unless_it_would_be_refused_again(head, kind, released):
    head.sees(STARTING, jobs=job(7, "CONFIGURING", NODE) + job(8, "PENDING"))
    updates = head.loses(kind)
    assert updates == ["Comment=mine nodetide: No: Not now.", "NodeAddr=127.255.255.255", "State=POWER_DOWN_FORCE"]

    head.commands.updates.clear()
    head.restart()
    head.sees(OFF, jobs=job(7, "PENDING") + job(8, "PENDING"))
    assert sorted(head.commands.updates) == [f"NodeAddr={NODE}", *released]


@pytest.mark.parametrize(
    ("priority", "first", "last"), [(1, "Requeue=1 Priority=0", ["release"]), (0, "Requeue=1", [])]
)
def test_a_no_requeue_job_is_held_until_it_is_that_again_and_an_admins_hold_stays(head, priority, first, last):
    head.sees(STARTING, jobs=job(7, "CONFIGURING", NODE, requeue=0, priority=priority))
    head.commands.refused = {"Requeue=0"}
    updates = head.loses("config")
    assert (updates[0], updates[-1]) == (first, "State=POWER_DOWN_FORCE")

    head.commands.refused, head.commands.updates = set(), []
    head.restart()
    head.sees("idle+cloud+powering_down", jobs=job(7, "PENDING", priority=0))
    assert head.commands.updates == ["Requeue=0", *last]


def test_a_node_is_not_forced_down_under_a_job_that_could_not_be_made_requeueable(head):
    head.sees(STARTING, jobs=job(7, "CONFIGURING", NODE, requeue=0))
    head.commands.refused = {"Requeue=1"}
    assert "State=POWER_DOWN_FORCE" not in head.loses("capacity")


def test_a_job_that_has_started_since_the_last_look_is_left_alone(head):
    head.sees(STARTING, jobs=job(7, "CONFIGURING", NODE, requeue=0))
    head.commands.output["squeue"] = job(7, "RUNNING", NODE, requeue=0)
    assert head.loses("boot") == []


def test_a_node_that_has_got_a_job_since_the_last_look_is_not_held(head):
    head.sees(OFF)
    head.commands.output["squeue"] = job(7, "CONFIGURING", NODE, requeue=0)
    hold = Hold(pool="cpu", seconds=60, reason=Reason(code="No", kind="capacity", message="", advice=""))
    assert head.obeys(Reply(holds=[hold], basis=head.now)) == []


@pytest.mark.parametrize(("options", "first"), [({"requeue": 0}, "Requeue=1 Priority=0"), ({"batch": 0}, "Comment=")])
def test_a_job_that_resume_timeout_would_end_is_seen_to_just_before(head, options, first):
    head.commands.output["scontrol"] = "PartitionName=cpu Nodes=lab-cpu-1 ResumeTimeout=60 SuspendTime=31\n"
    head.sees(STARTING, jobs=job(7, "CONFIGURING", NODE, **options))
    head.now += timedelta(seconds=45)
    head.sees(STARTING, jobs=job(7, "CONFIGURING", NODE, **options))
    assert head.commands.updates == []
    head.now += timedelta(seconds=5)
    head.sees(STARTING, jobs=job(7, "CONFIGURING", NODE, **options))
    assert (head.commands.updates[0].startswith(first), "State=POWER_DOWN_FORCE" in head.commands.updates) == (
        True,
    ) * 2


def turned_away(head):
    head.sees(STARTING, jobs=job(7, "CONFIGURING", NODE))
    head.loses("limit")
    head.commands.updates.clear()
    head.restart()
    return head.sees("idle+cloud+powering_down", jobs=job(7, "PENDING"))


def test_a_job_at_a_limit_waits_until_it_fits_and_rests_if_it_is_then_turned_away_again(head):
    (need,) = turned_away(head).needs
    assert (need.nodes, need.jobs, head.commands.updates) == ({"cpu": 1}, "7", ["StartTime=now+600"])
    reason = Reason(code="Full", kind="limit", message="No room.", advice="Raise it.")
    assert head.hears(0, reason) == ["Comment=mine nodetide: Full: No room. Raise it."]
    head.now += timedelta(minutes=6)
    head.sees(OFF, jobs=job(7, "PENDING"))
    assert head.hears(0, reason) == ["StartTime=now+600"]
    assert head.hears(1) == ["Comment=mine", "StartTime=now"]

    turned_away(head)
    assert head.hears(1) == []
    head.now += timedelta(minutes=2)
    head.sees(OFF, jobs=job(7, "PENDING"))
    assert head.hears(1) == ["Comment=mine", "StartTime=now"]


def test_a_job_that_still_waits_for_a_limit_is_told_so_again_after_its_node_has_failed(head):
    turned_away(head)
    reason = Reason(code="Full", kind="limit", message="No room.", advice="Raise it.")
    head.hears(0, reason)
    head.sees(STARTING, jobs=job(7, "CONFIGURING", NODE))
    head.loses("boot")
    head.sees(OFF, jobs=job(7, "PENDING"))
    assert head.hears(0, reason) == ["Comment=mine nodetide: Full: No room. Raise it."]


def test_a_waiting_job_whose_user_asks_for_fewer_nodes_goes_on(head):
    turned_away(head)
    head.commands.updates.clear()
    assert head.sees("idle+cloud+powering_down", jobs=job(7, "PENDING", count=2)).needs == []
    assert head.commands.updates == ["Comment=mine", "StartTime=now"]


@pytest.mark.parametrize(
    ("state", "reason", "shown"),
    [
        ("down+cloud", "bad\nDIMM", [("down", "bad DIMM")]),
        ("idle+cloud+drain+invalid_reg", "Low RealMemory", [("invalid", "Low RealMemory")]),
        (f"{OFF}+maintenance", "none", [("maint", "reservation new kernel")]),
        ("down+cloud+reboot_issued", "reboot requested : reboot issued", []),
        (f"{BUSY}+drain", "nodetide: ill", []),
    ],
)
def test_the_snapshot_says_why_a_node_is_out_of_service_unless_that_is_ours_or_passes(head, state, reason, shown):
    reservation = f"ReservationName=new kernel StartTime=1 Nodes={NODE} Flags=MAINT,SPEC_NODES State=ACTIVE\n"
    head.commands.output["scontrol"] = reservation
    assert [(each.state, each.reason) for each in head.sees(state, reason).out_of_service] == shown


def test_a_hold_outlasts_a_restart_spares_an_admins_drain_and_ends_with_no_further_reply(head):
    hold = Hold(pool="cpu", seconds=60, reason=Reason(code="No", kind="capacity", message="", advice=""))
    head.sees(f"{OFF}+drain", "ticket 7")
    assert head.obeys(Reply(holds=[hold], basis=head.now)) == []
    head.restart()
    head.sees(OFF)
    assert head.sees("down+cloud+powered_down", "nodetide: No").held == {NODE}
    assert head.commands.updates == ["State=DOWN"]

    head.now += timedelta(seconds=60)
    head.sees("down+cloud+powered_down", "nodetide: No")
    assert head.commands.updates == ["State=DOWN", "State=IDLE"]


def test_a_node_that_was_held_since_the_last_look_is_not_woken_for_it_would_come_up_down(head):
    head.sees(OFF)
    hold = Hold(pool="cpu", seconds=60, reason=Reason(code="No", kind="capacity", message="", advice=""))
    assert head.obeys(Reply(holds=[hold], basis=head.now)) == ["State=DOWN"]
    assert "State=POWER_UP" not in head.obeys(head.order("wake", 1))
    head.now += timedelta(seconds=60)
    head.sees(OFF)
    assert head.obeys(head.order("wake", 1)) == ["State=POWER_UP"]


def test_an_unhealthy_node_is_paused_and_reopened_but_an_admins_drain_is_left_as_it_is(head):
    def pause():
        reply = head.order("close", 1)
        reply.orders[0].may_recover = True
        return reply

    head.sees(BUSY)
    assert head.obeys(pause()) == ["State=DRAIN"]
    assert head.sees(f"{BUSY}+drain", "nodetide: ill").paused == {NODE}
    assert head.obeys(head.order("reopen", 1)) == ["State=RESUME"]
    assert head.sees(f"{BUSY}+drain", "ticket 7").paused == set()
    assert head.obeys(pause()) + head.obeys(head.order("reopen", 1)) == []


@pytest.mark.parametrize("state", [f"{BUSY}+drain+reboot_requested", "down+cloud+drain+reboot_issued"])
def test_the_drain_of_reboot_asap_is_not_taken_for_ours_though_it_keeps_our_old_reason(head, state):
    head.sees(BUSY)
    assert head.sees(state, "nodetide: back in service : reboot requested").paused == set()
    assert head.obeys(head.order("reopen", 1)) == []


def test_a_node_that_has_left_slurm_conf_is_off_once_it_has_no_job(head):
    head.sees(STARTING)
    head.obeys(head.order("address", 1))
    head.commands.output["sinfo"] = f"lab-cpu-2|{IDLE}|4|15360|none|~\n"
    head.commands.output["squeue"] = job(1, "RUNNING", NODE)
    assert head.slurm.look(head.now, head.now)[0].off == set()
    head.commands.output["squeue"] = ""
    assert head.slurm.look(head.now, head.now)[0].off == {NODE}


LONG_QUEUE = "".join(job(number, "PENDING") for number in range(10, 20_010))


def test_a_long_queue_is_not_read_again_while_jobs_only_start_and_end(head):
    assert head.sees(BUSY, jobs=LONG_QUEUE + job(1, "RUNNING", NODE)).busy == {NODE}
    for state, is_busy in [(IDLE, False), (BUSY, True), ("idle+cloud+completing", True)] * 13:
        assert (NODE in head.sees(state, jobs="unreadable").busy) == is_busy
    head.now += timedelta(seconds=1)
    with pytest.raises(OperationFailed, match="squeue"):
        head.sees(IDLE, jobs="unreadable")


@pytest.mark.parametrize("state", [OFF, STARTING, "idle+cloud+powering_down", "idle+cloud+drain", "down+cloud"])
def test_a_long_queue_is_read_at_once_when_anything_else_happens_to_a_node(head, state):
    head.sees(IDLE, jobs=LONG_QUEUE)
    assert head.sees(state, jobs=LONG_QUEUE + job(1, "SUSPENDED", NODE)).busy == {NODE}


@pytest.mark.parametrize("look_took", [0.01, 0.2, 1, 4])
def test_however_slow_slurm_is_the_next_look_comes_before_a_timeout_or_the_prologs_patience(look_took):
    assert pause_after(NodeHealth(starting={NODE}), look_took) + look_took < scheduler._AHEAD_OF_SLURM.total_seconds()
    assert pause_after(NodeHealth(idle={NODE}), look_took) + look_took < 20
