"""`prices`."""

import json
import re
import stat
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from nodetide.adapters.retail_prices import AZURES_URL, RetailPrices
from nodetide.cli.files import read_limited
from nodetide.cli.output import AsJson, counted, note, print_json, print_table
from nodetide.head.home import write_atomically
from nodetide.head.profile import profile_path, read_profile
from nodetide.model.config.cluster import PRICES_BY_PRIORITY, ClusterSpec
from nodetide.model.config.cluster_file import ClusterFile
from nodetide.model.config.price_edits import Prices, with_currency, with_prices
from nodetide.model.config.values import DEFAULT_CURRENCY
from nodetide.model.config.yaml_file import MAX_FILE_BYTES
from nodetide.model.errors import BadInput

_KEYS = ("price", "spot_price")


def prices(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A cluster file.", show_default=False)],
    currency: Annotated[str | None, typer.Option(help="Such as EUR. By default, the file's `currency`.")] = None,
    refresh: Annotated[bool, typer.Option("--refresh", help="Also replace the prices that it has.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the prices.")] = False,
    as_json: AsJson = False,
) -> None:
    """Fill a cluster file's missing prices in, from Azure's list for Linux."""
    if currency is not None and not re.fullmatch(r"[A-Z]{3}", currency := currency.strip().upper()):
        raise BadInput("--currency takes three letters, such as EUR.")
    if str(file) == "-" and not dry_run:
        raise BadInput("Standard input cannot be changed. Name the file, or add --dry-run.")
    content = read_limited(file, MAX_FILE_BYTES)
    spec = ClusterFile(str(file), content, needs_prices=False).spec
    currency = currency or spec.currency
    if currency != spec.currency and "currency" in spec.model_fields_set and not dry_run:
        raise BadInput(f"{file} says `currency: {spec.currency}`. Change that, and then run this with --refresh.")
    url = (read_profile().prices_url if profile_path().exists() else None) or AZURES_URL
    if url != AZURES_URL:
        note(f"These prices are from {url}, as {profile_path()} says. The local stack's are made up.")
    found = _look_up(spec, RetailPrices(url, currency), refresh)
    meant = _priced(spec, found)
    has_prices = any(
        getattr(size, key) is not None for pool in spec.pools.values() for size in pool.sizes for key in _KEYS
    )
    if currency != spec.currency and has_prices and not refresh:
        note(f"The file's other prices stay. If they are in {currency} too, add `currency: {currency}` to it.")
    else:
        meant = meant.model_copy(update={"currency": currency})
    if meant != spec and not dry_run:
        mode = file.stat().st_mode
        write_atomically(file.resolve(), _edited(file, content, found, meant))
        file.chmod(stat.S_IMODE(mode))
    rows = [
        {
            "pool": name,
            "size": size.name,
            "price": size.price,
            "spot_price": size.spot_price,
            "currency": currency,
            "changed": (name, n) in found,
        }
        for name, pool in meant.pools.items()
        for n, size in enumerate(pool.sizes)
    ]
    if as_json:
        print_json(rows)
    else:
        cells = [(r["pool"], r["size"], *("unknown" if r[key] is None else r[key] for key in _KEYS)) for r in rows]
        print_table(["POOL", "SIZE", "PRICE", "SPOT PRICE"], cells, "")
    done = f"{counted(len(found), 'size')} in {file}, in {currency} per hour."
    note(
        f"Would change {done}"
        if dry_run
        else f"Changed {done}" + f" Next: `nodetide cluster apply {file}`." * bool(found)
    )
    if lacking := ", ".join(_lacking(meant)):
        note(f"Azure lists no {lacking} in that region. Check the names, or write the prices in.")
        raise typer.Exit(1)


def _lacking(spec: ClusterSpec) -> list[str]:
    needed = ((size, PRICES_BY_PRIORITY[pool.priority]) for pool in spec.pools.values() for size in pool.sizes)
    sizes = ((size, key) for size, keys in needed for key in keys)
    return sorted({f"{key} for {size.name}" for size, key in sizes if getattr(size, key) is None})


def _look_up(spec: ClusterSpec, source: RetailPrices, refresh: bool) -> Prices:
    listed, now, found = cache(source.of), datetime.now(UTC), {}
    for name, pool in spec.pools.items():
        for index, size in enumerate(pool.sizes):
            wanted = [key for key in _KEYS if refresh or getattr(size, key) is None]
            theirs = listed(spec.placement(name).location, size.name, now) if wanted else {}
            rounded = {key: round(theirs[key], 6) for key in wanted if key in theirs}
            if keys := {key: price for key, price in rounded.items() if price != getattr(size, key)}:
                found[name, index] = keys
    return found


def _priced(spec: ClusterSpec, found: Prices) -> ClusterSpec:
    priced = spec.model_copy(deep=True)
    for (name, index), keys in found.items():
        sizes = priced.pools[name].sizes
        sizes[index] = sizes[index].model_copy(update=keys)
    return priced


def _edited(file: Path, content: bytes, found: Prices, meant: ClusterSpec) -> bytes:
    encoding = json.detect_encoding(content)
    text = with_prices(content.decode(encoding), found)
    edited = (text if meant.currency == DEFAULT_CURRENCY else with_currency(text, meant.currency)).encode(encoding)
    try:
        is_right = ClusterFile(str(file), edited, needs_prices=False).spec == meant
    except BadInput:
        is_right = False
    if not is_right:
        raise BadInput(
            f"{file} is as it was: the prices would not fit its layout, as when pools in two regions share their "
            "sizes. Copy them from `--dry-run`."
        )
    return edited
