"""The cell's configuration, as far as it decides where a job can run."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from nodetide.head.gridengine.commands import Commands
from nodetide.head.gridengine.listings import short
from nodetide.model.errors import OperationFailed

_OVERRIDE = re.compile(r",?\s*\[([^=\]]+)=([^\]]*)\]")
_FACTORS = {"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


class Complex(NamedTuple):
    type: str
    relation: str
    # YES for each slot, JOB once, or NO.
    consumable: str
    default: str
    # A host that has it takes only jobs that ask for it.
    is_forced: bool


class Environment(NamedTuple):
    slots: int
    allocation_rule: str


@dataclass(frozen=True)
class Configuration:
    complexes: dict[str, Complex]
    queues: dict[str, dict[str, str]]
    environments: dict[str, Environment]
    # Their direct members: hosts by their short names, and further groups.
    groups: dict[str, set[str]]
    global_resources: set[str]
    schedule_seconds: float

    def groups_around(self, member: str) -> frozenset[str]:
        found = {member} if member.startswith("@") else set()
        while more := {name for name, members in self.groups.items() if members & {member, *found}} - found:
            found |= more
        return frozenset(found)

    def queues_of(self, groups: frozenset[str]) -> list[str]:
        return [name for name, queue in self.queues.items() if groups.intersection(words(queue["hostlist"]))]

    def setting(self, queue: str, key: str, groups: frozenset[str]) -> str:
        text = self.queues[queue].get(key, "NONE")
        overrides = (value for holder, value in _OVERRIDE.findall(text) if holder in groups)
        return next(overrides, _OVERRIDE.sub("", text))


def read_configuration(commands: Commands) -> Configuration:
    rows = (line.split() for line in commands.qconf("-sc").splitlines() if not line.startswith("#"))
    environments = {name: commands.show("-sp", name) for name in names_of(commands, "-spl")}
    groups = {name: words(commands.show("-shgrp", name)["hostlist"]) for name in names_of(commands, "-shgrpl")}
    return Configuration(
        complexes={
            row[0]: Complex(row[2], row[3], row[5], row[6], row[4] == "FORCED") for row in rows if len(row) >= 7
        },
        queues={name: commands.show("-sq", name) for name in names_of(commands, "-sql")},
        environments={n: Environment(int(e["slots"]), e["allocation_rule"]) for n, e in environments.items()},
        groups={name: {m if m.startswith("@") else short(m) for m in members} for name, members in groups.items()},
        global_resources=resource_names(commands.show("-se", "global")["complex_values"]),
        schedule_seconds=amount(commands.show("-ssconf")["schedule_interval"]),
    )


def words(text: str) -> list[str]:
    return [word for word in re.split(r"[\s,]+", text) if word and word != "NONE"]


def resource_names(complex_values: str) -> set[str]:
    return {word.partition("=")[0] for word in words(complex_values)}


def amount(text: str) -> float:
    """A number, a size in bytes, or a time in seconds. What is none of these counts as 0."""
    try:
        if ":" in text:
            return sum(float(part or 0) * 60**power for power, part in enumerate(reversed(text.split(":"))))
        number = float(text[:-1]) * _FACTORS[text[-1]] if text[-1:] in _FACTORS else float(text)
    except ValueError:
        return 1 if text.lower() == "true" else 0
    return number if number >= 0 else 0


def names_of(commands: Commands, option: str) -> list[str]:
    try:
        return commands.qconf(option).split()
    except OperationFailed as error:
        # An empty list is a failure to qconf.
        if re.search(r"failed: no [a-z ]+ defined", str(error)):
            return []
        raise
