"""The lines by which machines know each other. The head node writes the same ones."""

from __future__ import annotations

from collections.abc import Iterable

from .plan import HostEntry


def newest(entries: Iterable[HostEntry]) -> list[HostEntry]:
    """One entry for each node, since each machine replaces the one before."""
    return list({entry["names"][-1]: entry for entry in sorted(entries, key=lambda entry: entry["since"])}.values())


def reachable(entries: Iterable[HostEntry]) -> list[HostEntry]:
    """Azure hands an address out again. Its last holder is the one that has it."""
    by_address = {entry["address"]: entry for entry in sorted(newest(entries), key=lambda entry: entry["since"])}
    return sorted(by_address.values(), key=lambda entry: entry["names"])


def hosts_lines(entries: list[HostEntry]) -> list[str]:
    return [" ".join([entry["address"], *entry["names"]]) for entry in entries]


def known_hosts_lines(entries: list[HostEntry]) -> list[str]:
    return [
        f"{','.join([*entry['names'], entry['address']])} {entry['host_key']}" for entry in entries if entry["host_key"]
    ]
