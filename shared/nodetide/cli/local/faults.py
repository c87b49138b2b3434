"""`local fault ...`."""

from enum import StrEnum
from typing import Annotated

import typer

from nodetide.local.stack import Stack
from nodetide.local.stand_in.faults import Fault
from nodetide.model.errors import BadInput
from nodetide.sim.compute.faults import Mishap

commands = typer.Typer(help="Make the Compute stand-in, or the storage, misbehave.", no_args_is_help=True)

Number = Annotated[int, typer.Option(min=0, max=1_000_000_000)]

_MISHAPS: dict[Mishap, str] = {
    "lost-reply": "The next creations take effect, but answer 500.",
    "server-error": "The next creations answer 503, and do nothing.",
    "never-boots": "The next VMs run, and never report.",
    "start-timeout": "The next VMs fail with OSProvisioningTimedOut.",
    "leftovers": "The next VMs to go leave their NIC and disk behind.",
}


class Calls(StrEnum):
    CREATE = "create"
    DELETE = "delete"
    READ = "read"


class Service(StrEnum):
    TABLES = "tables"
    QUEUES = "queues"
    ALL = "all"


def _add_mishap(kind: Mishap, meaning: str) -> None:
    @commands.command(kind, help=meaning)
    def mishap(times: Number = 1) -> None:
        Stack().inject(Fault(kind=kind, count=times))


for _kind, _meaning in _MISHAPS.items():
    _add_mishap(_kind, _meaning)


@commands.command("no-capacity")
def no_capacity(
    size: Annotated[str, typer.Option()],
    after: Number = 0,
    zone: Annotated[int | None, typer.Option(min=1, max=3, help="In this zone only.")] = None,
    spot: Annotated[bool, typer.Option("--spot", help="For spot VMs only.")] = False,
) -> None:
    """Creations of that size fail, after --after more have succeeded."""
    Stack().inject(Fault(kind="no-capacity", target=size, count=after, zone=str(zone) if zone else None, spot=spot))


@commands.command()
def quota(
    cores: Number,
    size: Annotated[str | None, typer.Option(help="The quota of this size's family.")] = None,
    spot: Annotated[bool, typer.Option("--spot", help="The quota of all spot VMs.")] = False,
) -> None:
    """Set a quota: by default that of all regular VMs."""
    if size and spot:
        raise BadInput("Give --size or --spot. Spot VMs have one quota for all sizes.")
    Stack().inject(Fault(kind="quota", target=size or "", count=cores, spot=spot))


@commands.command()
def throttle(seconds: Number = 30, calls: Calls = Calls.CREATE) -> None:
    """Calls of one kind answer 429 for a while."""
    Stack().inject(Fault(kind="throttle", seconds=seconds, calls=calls.value))


@commands.command("late-vm")
def late_vm(times: Number = 1, seconds: Number = 60) -> None:
    """The next creations answer 504, and take effect --seconds later."""
    Stack().inject(Fault(kind="late-vm", count=times, seconds=seconds))


@commands.command("broken-image")
def broken_image(pool: str) -> None:
    """No new VM of that pool ever reports."""
    Stack().inject(Fault(kind="broken-image", target=pool))


@commands.command()
def lock() -> None:
    """Deletions are refused, as under a resource lock."""
    Stack().inject(Fault(kind="lock"))


@commands.command()
def evict(vm: str, notice: Annotated[int, typer.Option(min=0, max=3600, help="Seconds of warning.")] = 0) -> None:
    """A spot eviction."""
    Stack().inject(Fault(kind="evict", target=vm, seconds=notice))


@commands.command()
def stop(vm: str) -> None:
    """Someone stops a VM by hand."""
    Stack().inject(Fault(kind="stop", target=vm))


@commands.command()
def reboot(vm: str, notice: Annotated[int, typer.Option(min=0, max=3600, help="Seconds of warning.")] = 0) -> None:
    """Azure moves a VM to another host, which reboots it."""
    Stack().inject(Fault(kind="reboot", target=vm, seconds=notice))


@commands.command("bad-memory")
def bad_memory(vm: str) -> None:
    """A VM loses half its memory, and fails its health checks until the faults are cleared."""
    Stack().inject(Fault(kind="bad-memory", target=vm))


@commands.command()
def delete(vm: str) -> None:
    """Someone deletes a VM by hand."""
    Stack().inject(Fault(kind="delete", target=vm))


@commands.command("storage-outage")
def storage_outage(
    seconds: Number = 60,
    service: Service = Service.ALL,
    hang: Annotated[bool, typer.Option("--hang", help="Give no answer at all.")] = False,
) -> None:
    """The tables, the Storage queues or both answer 503 for a while."""
    stack = Stack()
    if service is Service.QUEUES and stack.settings().transport != "storage":
        raise BadInput("This stack's queues are on Service Bus, which it does not run. Stop that yourself.")
    ports = {Service.TABLES: ["table"], Service.QUEUES: ["queue"], Service.ALL: ["table", "queue"]}
    stack.interrupt_storage(ports[service], seconds, hang)


@commands.command()
def clear() -> None:
    """End all faults."""
    Stack().interrupt_storage([], 0)
    Stack().inject(Fault(kind="clear"))
