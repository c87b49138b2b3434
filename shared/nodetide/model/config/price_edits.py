"""Writes prices into a cluster file's text. Only `currency` and `sizes` change, so comments and layout stay."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

# By pool and place in its sizes: the keys to set.
Prices = Mapping[tuple[str, int], Mapping[str, float]]


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


def with_prices(text: str, prices: Prices) -> str:
    """Pools that share an anchor share the edit. The caller checks that the result reads as meant."""
    pools, edits = _value_of(YAML(typ="safe", pure=True).compose(text), "pools"), dict[int, _Edit]()
    for pool in {pool for pool, _ in prices}:
        own = {index: keys for (name, index), keys in prices.items() if name == pool}
        if sizes := _value_of(_value_of(pools, pool), "sizes"):
            edits |= {edit.start: edit for edit in _edits_to_sizes(text, sizes, own)}
    for edit in sorted(edits.values(), reverse=True):
        text = text[: edit.start] + edit.text + text[edit.end :]
    return text


def with_currency(text: str, currency: str) -> str:
    """After the cluster's name, unless the file has one."""
    top = YAML(typ="safe", pure=True).compose(text)
    if _value_of(top, "currency"):
        return text
    start, end, added = _after_name(text, top, [f"{_word(text, 'currency')}: {_word(text, currency)}"])
    return text[:start] + added + text[end:]


def _value_of(node: Node | None, key: str) -> Node | None:
    pairs = node.value if isinstance(node, MappingNode) else []
    own = [value for name, value in pairs if name.value == key]
    merged = [value for name, value in pairs if name.value == "<<"]
    sources = [each for value in merged for each in (value.value if isinstance(value, SequenceNode) else [value])]
    return next(filter(None, [*own, *(_value_of(source, key) for source in sources)]), None)


def _edits_to_sizes(text: str, sizes: Node, prices: Mapping[int, Mapping[str, float]]) -> Iterator[_Edit]:
    if isinstance(sizes, ScalarNode):
        names = enumerate(sizes.value.split(","))
        yield _replacing(sizes, f"[{', '.join(_entry(text, name, prices.get(index, {})) for index, name in names)}]")
        return
    for index, keys in prices.items():
        size = sizes.value[index] if isinstance(sizes, SequenceNode) else sizes
        if isinstance(size, ScalarNode):
            yield _replacing(size, _entry(text, size.value, keys))
        elif isinstance(size, MappingNode):
            yield from _edits_to_mapping(text, size, keys)


def _edits_to_mapping(text: str, size: MappingNode, keys: Mapping[str, float]) -> Iterator[_Edit]:
    for name, value in (pair for pair in size.value if pair[0].value in keys):
        if value.value:
            yield _replacing(value, _number(keys[name.value]))
        else:
            # The place of an empty value is that of whatever follows it.
            colon = text.index(":", name.end_mark.index)
            yield _Edit(colon, colon + 1, f": {_number(keys[name.value])}")
    present = {name.value for name, _ in size.value}
    added = [f"{_word(text, key)}: {_number(price)}" for key, price in keys.items() if key not in present]
    yield _after_name(text, size, added)


def _after_name(text: str, mapping: MappingNode, added: list[str]) -> _Edit:
    name, value = next((pair for pair in mapping.value if pair[0].value == "name"), mapping.value[0])
    end = value.end_mark.index
    if mapping.flow_style:
        return _Edit(end, end, "".join(f", {each}" for each in added))
    line = text[end:].partition("\n")[0].removesuffix("\r")
    start = ("\r\n" if "\r\n" in text else "\n") + " " * name.start_mark.column
    return _Edit(end + len(line), end + len(line), "".join(start + each for each in added))


def _replacing(node: Node, text: str) -> _Edit:
    return _Edit(node.start_mark.index, node.end_mark.index, f"&{node.anchor} {text}" if node.anchor else text)


def _entry(text: str, name: str, keys: Mapping[str, float]) -> str:
    values = {"name": _word(text, name.strip())} | {key: _number(price) for key, price in keys.items()}
    return "{" + ", ".join(f"{_word(text, key)}: {value}" for key, value in values.items()) + "}"


def _word(text: str, word: str) -> str:
    """A file that is JSON stays so."""
    return f'"{word}"' if text.lstrip().startswith("{") else word


def _number(price: float) -> str:
    return f"{price:.6f}".rstrip("0").removesuffix(".")
