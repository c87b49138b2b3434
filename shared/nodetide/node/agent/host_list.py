"""The lines by which machines know each other. The head node writes the same ones."""

from __future__ import annotations

from collections.abc import Iterable

from .plan import Card


def newest(cards: Iterable[Card]) -> list[Card]:
    """One card for each node, since each machine replaces the one before."""
    return list({card["names"][-1]: card for card in sorted(cards, key=lambda card: card["since"])}.values())


def reachable(cards: Iterable[Card]) -> list[Card]:
    """Azure hands an address out again. Its last holder is the one that has it."""
    by_address = {card["address"]: card for card in sorted(newest(cards), key=lambda card: card["since"])}
    return sorted(by_address.values(), key=lambda card: card["names"])


def hosts_lines(cards: list[Card]) -> list[str]:
    return [" ".join([card["address"], *card["names"]]) for card in cards]


def known_hosts_lines(cards: list[Card]) -> list[str]:
    return [f"{','.join([*card['names'], card['address']])} {card['host_key']}" for card in cards if card["host_key"]]
