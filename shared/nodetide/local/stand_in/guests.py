"""Boots and stops the stand-in's VMs."""

import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, NamedTuple

from nodetide.adapters.endpoints import is_loopback
from nodetide.local.private_slurm import variables_for
from nodetide.local.provision.tools import Tools
from nodetide.local.stand_in import box, own_network
from nodetide.local.stand_in.guest_files import REBOOTING, GuestFacts, GuestFiles
from nodetide.model.names import AGENT_FOLDER
from nodetide.node.agent.host import Host
from nodetide.node.agent.link import Link, TurnedAway
from nodetide.node.agent.main import claim_instance_slot
from nodetide.node.agent.plan import Plan
from nodetide.node.cloud_init import HEADER, plan_in
from nodetide.sim.compute.catalogue import SKUS
from nodetide.sim.compute.vm import ModelVm

log = logging.getLogger(__name__)

Boot = Literal["process", "isolated", "instant"]

# Beside the cloud's own folder, once there has been a `local up --slurm`.
SLURM_FOLDER = "slurm"
_IMAGE_PROGRAMS = Path(__file__).with_name("image")
_INSTANT_BOOTS_AT_ONCE = 8
# With any of these, the agent would change this machine or run the admin's code on it.
_NEEDS_ISOLATION = (
    *("groups", "users", "directory_user", "mounts", "data_disks", "scratch"),
    *("pre_install", "post_install", "has_files", "has_cloud_init"),
)


class _Booted(NamedTuple):
    reboots: int
    process: subprocess.Popen[bytes] | None


class Guests:
    def __init__(self, boot: Boot, slurm: Path) -> None:
        self._boot, self._slurm = boot, slurm
        self._without_process = ThreadPoolExecutor(_INSTANT_BOOTS_AT_ONCE)
        self._booted: dict[str, _Booted] = {}
        self._stopping: list[subprocess.Popen[bytes]] = []

    def follow(self, vm: ModelVm, folder: Path) -> None:
        """Of a VM that is running."""
        if self._boot != "instant":
            memory_kib = SKUS[vm.size.lower()].memory_gib * 2**20
            GuestFiles(folder).set_memory(memory_kib // 2 if vm.has_lost_memory else memory_kib * 98 // 100)
        if vm.name in self._booted and self._booted[vm.name].reboots != vm.reboots:
            self._wait_for([self.power_off(vm.name)])
        if vm.name not in self._booted and vm.custom_data.startswith(HEADER):
            self._booted[vm.name] = _Booted(vm.reboots, self._power_on(vm, folder, plan_in(vm.custom_data)))

    def rebooting(self) -> list[str]:
        """The VMs that have shut themselves down to start again."""
        return [name for name, (_, process) in self._booted.items() if process and process.poll() == REBOOTING]

    def power_off(self, name: str) -> subprocess.Popen[bytes] | None:
        self._stopping = [process for process in self._stopping if process.poll() is None]
        process = self._booted.pop(name, _Booted(0, None)).process
        if process and process.stdin:
            process.stdin.close()
            self._stopping.append(process)
        return process

    def power_off_all(self) -> None:
        for name in list(self._booted):
            self.power_off(name)
        self._wait_for([*self._stopping])

    def _wait_for(self, processes: list[subprocess.Popen[bytes] | None]) -> None:
        for process in filter(None, processes):
            process.wait()

    def _power_on(self, vm: ModelVm, folder: Path, plan: Plan) -> subprocess.Popen[bytes] | None:
        if not (is_loopback(plan["url"]) and is_loopback(plan["metadata_url"])):
            log.error("%s stays off: its agent would call an address that is not on loopback.", vm.name)
            return None
        # A VM of an earlier release has none of these keys.
        has_commands = "health" in plan and plan["health"]["checks"]
        is_isolated = self._boot == "isolated" or bool(has_commands) or any(map(plan.get, _NEEDS_ISOLATION))
        refusal = None if self._boot == "instant" else self._refusal(plan, is_isolated)
        if self._boot == "instant" or refusal:
            self._without_process.submit(_report, vm, folder, plan, refusal)
            return None
        return _start(vm, folder, is_isolated, variables_for(self._slurm) if self._slurm.is_dir() else {})

    def _refusal(self, plan: Plan, is_isolated: bool) -> str | None:
        if (proxy := plan.get("proxy")) and not is_loopback(proxy["url"]):
            return "A VM of the local stack stays on loopback, and this pool's proxy is not there"
        if is_isolated and self._why_not_isolated:
            return f"This VM must be isolated from the machine that it runs on, and {self._why_not_isolated}"
        return None

    @cached_property
    def _why_not_isolated(self) -> str | None:
        return box.why_impossible()


def _report(vm: ModelVm, folder: Path, plan: Plan, refusal: str | None) -> None:
    """Speaks for a VM that has no process."""
    try:
        home = folder / f"root{AGENT_FOLDER}"
        home.mkdir(parents=True, exist_ok=True)
        host, plan = Host(folder / "root", home), plan | {"proxy": None}
        if vm.scale_set:
            claim_instance_slot(host, plan, {"name": vm.name, "vmId": vm.vm_id})
        link = Link(host, plan)
        link.enrol(vm.address, host_key=None, listens=False)
        if refusal:
            detail = f"{refusal}. With `local up --boot instant`, VMs skip their set-up."
            link.persist(partial(link.report, {"status": "failed", "step": "local stack", "detail": detail}))
        else:
            # Real VMs each parse their own. Here, one process would parse gigabytes for a burst of 10,000.
            link.bootstrap_config(parse=len)
            link.report_ready()
    except (TurnedAway, OSError) as cause:
        log.info("The agent of %s gave up: %s", vm.name, cause)


def _start(vm: ModelVm, folder: Path, is_isolated: bool, slurm: dict[str, str]) -> subprocess.Popen[bytes]:
    files, sku, profile = GuestFiles(folder), SKUS[vm.size.lower()], vm.request.properties.os_profile
    facts = GuestFacts(
        name=profile.computer_name,
        address=vm.address,
        is_isolated=is_isolated,
        admin=profile.admin_username,
        admin_key=profile.linux_configuration.ssh.public_keys[0].key_data,
        data_luns=[disk.lun for disk in vm.request.properties.storage_profile.data_disks],
        local_disk=sku.local_disk,
        has_rebooted=vm.reboots > 0,
    )
    # On Azure each VM reaches its own metadata at one address, so a set's instances can share the setting.
    files.write(facts, vm.custom_data.replace("/guests/{vm}", f"/guests/{vm.name}"))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NODETIDE_")} | slurm
    search_path = environment.get("PATH", os.defpath)
    environment |= {
        "PATH": search_path if is_isolated else os.pathsep.join([str(_IMAGE_PROGRAMS), search_path]),
        "GUEST_ADDRESS": facts.address,
        "GUEST_ROOT": "" if is_isolated else str(folder / "root"),
        "GUEST_GPUS": str(sku.gpus),
        "GUEST_STATE": str(folder),
        "GUEST_PYTHON": os.path.realpath(os.environ.get("GUEST_PYTHON", sys.executable)),
        "GUEST_LIBRARIES": str(Tools.in_environment().slurm().libraries),
    }
    launcher = box.LAUNCHER if is_isolated else own_network.LAUNCHER if own_network.bridge() else []
    command = [*launcher, sys.executable, "-P", "-m", "nodetide.local.stand_in.guest"]
    with files.console.open("ab") as console:
        return subprocess.Popen(
            [*command, folder], stdin=subprocess.PIPE, stdout=console, stderr=console, cwd=folder, env=environment
        )
