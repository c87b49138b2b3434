"""Requests and machines, in the protocol's words."""

from collections.abc import Iterable
from typing import Any, Literal

from nodetide.head.hostfactory.tickets import Returning
from nodetide.model.api.head_views import MachineView, Progress
from nodetide.model.reasons import Reason

Answer = dict[str, Any]
Status = Literal["running", "complete", "complete_with_error"]


def about(request_id: str, status: Status, message: str, machines: Iterable[Answer] = ()) -> Answer:
    return {"requestId": request_id, "status": status, "message": message, "machines": list(machines)}


def in_words(reason: Reason) -> str:
    return f"{reason.code}: {reason.message} {reason.advice}"


def of_request(progress: Progress) -> Answer:
    status: Status = progress.state if progress.state in ("running", "complete") else "complete_with_error"
    message = f"{progress.ready} of {progress.asked} ready." + (
        f" {in_words(progress.reason)}" if progress.reason else ""
    )
    account = {"rcAccount": progress.tags["rc_account"]} if "rc_account" in progress.tags else {}
    machines = (_of_new_machine(machine) | account for machine in progress.machines)
    # Once the request has ended, none of its machines is still to come.
    return about(
        progress.id, status, message, (m for m in machines if status == "running" or m["result"] != "executing")
    )


def of_plan(progress: Progress) -> Answer:
    parts = [f"{planned.count} x {planned.size}" for planned in progress.plan]
    total = sum(planned.count * planned.slots for planned in progress.plan)
    message = (
        f"Dry run, so nothing was changed. It would give {total} of {progress.asked}: {', '.join(parts) or 'none'}."
    )
    status: Status = "complete_with_error" if progress.reason else "complete"
    plan = [{"vmType": planned.size} | planned.model_dump(exclude={"size"}) for planned in progress.plan]
    cause = f" {in_words(progress.reason)}" if progress.reason else ""
    return about(progress.id, status, message + cause) | {"plan": plan}


def of_returned_machine(host: Returning, machine: MachineView | None) -> Answer:
    """`machine` is the one that was meant, while it exists."""
    if host.holding is None:
        outcome = "fail", "running", "This cluster has no such host, so it was left alone."
    elif machine is None:
        outcome = "succeed", "terminated", ""
    elif machine.phase == "kept" and not machine.lent:
        outcome = "succeed", "terminated", "An admin keeps the VM for debugging. It is deleted afterwards."
    else:
        cause = in_words(machine.reason) if machine.reason else ""
        outcome = "executing", "shutting-down" if machine.phase == "leaving" else "running", cause
    return _machine(host.name, host.id, *outcome, machine)


def _of_new_machine(machine: MachineView) -> Answer:
    is_withdrawn = machine.phase in ("draining", "kept") and not (machine.lent and machine.was_ready)
    if machine.phase in ("leaving", "gone") or is_withdrawn:
        outcome = "fail", "terminated", in_words(machine.reason) if machine.reason else "The machine was returned."
    elif machine.phase == "starting" or not machine.address:
        outcome = "executing", "running", ""
    else:
        # Also one that is wanted back already: a scheduler can return only what it was given.
        outcome = "succeed", "running", ""
    return _machine(machine.host, machine.vm, *outcome, machine)


def _machine(name: str, vm: str, result: str, status: str, message: str, machine: MachineView | None) -> Answer:
    return {
        "machineId": vm,
        "name": name,
        "result": result,
        "status": status,
        "privateIpAddress": (machine.address or "") if machine else "",
        "launchtime": int(machine.planned_at.timestamp()) if machine else 0,
        "message": message,
    }
