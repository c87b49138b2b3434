"""Slurm's view of a node. Its flags are read here, once, into the admin's words."""

from dataclasses import dataclass
from typing import Literal

from nodetide.head.slurm.hooks import OUR_MARK

Phase = Literal["off", "starting", "running"]

_REBOOTED = "Node unexpectedly rebooted"
# Without accounting, Slurm 24.11 keeps the reason of a node that returns to service, and then gives none for a reboot.
# A reason cannot be removed, so this one takes its place.
BACK_IN_SERVICE = "back in service"
_LEFT_OVER = f"{OUR_MARK} {BACK_IN_SERVICE}"
# How the reasons begin that Slurm gives by itself. They are about a machine, and end with it.
_SLURMS_OWN_REASONS = (
    "batch job complete failure",
    "CoreSpec differ",
    "Could not unpack gres data",
    "Duplicate jobid",
    "Epilog error",
    "gres/",
    "Job env setup error",
    "Kill task failed",
    "Low CPUs",
    "Low RealMemory",
    "Low socket*",
    "Low TmpDisk",
    _REBOOTED,
    "Not responding",
    "POWER_DOWN_ASAP",
    "Prolog error",
    "Prolog/Epilog failure",
    "Reboot ASAP",
    "reboot requested",
    "ResumeTimeout reached",
    "SlurmdSpoolDir is full",
)


@dataclass(frozen=True)
class SlurmNode:
    name: str
    flags: frozenset[str]
    reason: str | None
    cpus: int
    memory_mib: int
    has_job: bool = False

    @property
    def phase(self) -> Phase:
        if self.has_job:
            return "running"
        if "powering_up" in self.flags:
            return "starting"
        return "off" if self.flags & {"powered_down", "powering_down"} else "running"

    @property
    def is_up(self) -> bool:
        """As Slurm asks before it starts a job."""
        return not self.flags & {"powered_down", "powering_down", "powering_up"}

    @property
    def closed_as(self) -> Literal["down", "drain", "maint", "invalid"] | None:
        """Why it takes no job, unless that is our doing or passes by itself."""
        if "invalid_reg" in self.flags:
            return "invalid" if self.phase == "running" else None
        if self.flags & {"down", "drain", "fail"}:
            is_passing = self.is_closing_or_rebooting or self.is_back_from_a_reboot
            if not (is_passing or self._says(OUR_MARK) or (self.phase == "off" and not self.admins_reason)):
                return "down" if "down" in self.flags else "drain"
        return "maint" if "maintenance" in self.flags else None

    @property
    def is_busy(self) -> bool:
        return self.phase == "running" and (self.has_job or bool(self.flags & {"allocated", "mixed", "completing"}))

    @property
    def is_drained(self) -> bool:
        return "drain" in self.flags

    @property
    def is_closing(self) -> bool:
        return "power_down" in self.flags

    @property
    def is_closing_or_rebooting(self) -> bool:
        return self.is_closing or bool(self.flags & {"reboot_requested", "reboot_issued"})

    @property
    def is_out_of_service(self) -> bool:
        return bool(self.flags & {"down", "drain", "fail", "maintenance"})

    @property
    def can_be_woken(self) -> bool:
        return "powered_down" in self.flags and not self.flags & {"power_up", "powering_up"}

    @property
    def can_be_held(self) -> bool:
        """DOWN would requeue a job that Slurm has just placed there."""
        return (
            self.phase == "off" and not self.is_out_of_service and not self.flags & {"allocated", "mixed", "power_up"}
        )

    @property
    def is_held(self) -> bool:
        return self.phase == "off" and "down" in self.flags and self._says(OUR_MARK) and not self.is_drained

    @property
    def is_paused(self) -> bool:
        """We drained it while its machine is unhealthy. `scontrol reboot ASAP` drains too, and keeps our old reason."""
        return self.phase == "running" and self.is_drained and self._says(OUR_MARK) and not self.is_closing_or_rebooting

    @property
    def is_back_from_a_reboot(self) -> bool:
        """Its daemon speaks again, so its agent has passed every check."""
        is_marked = self._says(_REBOOTED) or self.reason in (_LEFT_OVER, f"{_LEFT_OVER} : Not responding")
        is_due_elsewhere = self.flags & {"drain", "power_down", "not_responding", "reboot_issued"}
        return self.phase == "running" and "down" in self.flags and is_marked and not is_due_elsewhere

    @property
    def has_an_old_reason(self) -> bool:
        has_cause = self.flags & {"down", "drain", "fail"} or self.is_closing_or_rebooting
        return self.is_up and not has_cause and self.reason not in (None, _LEFT_OVER)

    @property
    def admins_reason(self) -> str | None:
        return None if not self.reason or self.reason.startswith((OUR_MARK, *_SLURMS_OWN_REASONS)) else self.reason

    @property
    def is_stuck_after_its_machine(self) -> bool:
        """Powered down, yet still DOWN or drained for the sake of a machine that is gone."""
        is_marked = bool(self.flags & {"down", "drain"}) and self.reason is not None
        return self.can_be_woken and is_marked and self.admins_reason is None

    def _says(self, beginning: str) -> bool:
        return self.reason is not None and self.reason.startswith(beginning)
