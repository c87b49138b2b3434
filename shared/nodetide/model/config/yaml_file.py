"""Reads YAML, and says on which line each error is."""

import warnings
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer, ComposerError
from ruamel.yaml.error import MarkedYAMLError, YAMLWarning
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner, ScannerError

from nodetide.model.errors import BadInput
from nodetide.model.validation import FieldError, KeyPath

MAX_FILE_BYTES = 128 * 1024
# Aliases can make a small file stand for a vast document.
_MAX_VALUES, _MAX_CHARACTERS = 50_000, 2_000_000
_MOST_SHOWN, _DEEPEST = 50, 64
_TOO_DEEP = "the file is nested too deeply"
_TAG = "tag:yaml.org,2002:"
_PARSED = {_TAG + name for name in ("int", "float", "bool", "timestamp")}


class FileError(BaseModel):
    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


class InvalidFile(BadInput):
    def __init__(self, errors: list[FileError]) -> None:
        self.errors = sorted(errors, key=lambda field_error: field_error.line)
        more = [f"... and {len(errors) - _MOST_SHOWN:,} more errors."] * (len(errors) > _MOST_SHOWN)
        super().__init__("\n".join([*map(str, self.errors[:_MOST_SHOWN]), *more]))


class _Scanner(Scanner):
    def fetch_more_tokens(self) -> Any:
        # Each level slows the scanner, and takes the composer nearer to the end of the stack.
        if self.flow_level + len(self.indents) > _DEEPEST:
            raise ScannerError(problem=_TOO_DEEP, problem_mark=self.reader.get_mark())
        try:
            return super().fetch_more_tokens()
        except (ValueError, OverflowError):
            problem = "an escape or a number here is out of range. Use single quotes"
            raise ScannerError(problem=problem, problem_mark=self.reader.get_mark()) from None


class _Composer(Composer):
    def compose_node(self, parent: Any, index: Any) -> Any:
        """YAML lets a second anchor replace the first, so that one alias would mean two things."""
        event = self.parser.peek_event()
        if not isinstance(event, AliasEvent) and (first := self.anchors.get(event.anchor)):
            problem = f"the anchor &{event.anchor[:60]} is already set on line {first.start_mark.line + 1}. Rename one"
            raise ComposerError(problem=problem, problem_mark=event.start_mark)
        return super().compose_node(parent, index)


class YamlFile:
    """Building one from what is not YAML raises `InvalidFile`. A key that is given twice is noted in `repeats`."""

    def __init__(self, name: str, content: bytes, is_cloud_config: bool = False) -> None:
        self._name, self._within = name, ("cloud_init",) if is_cloud_config else ()
        self._lines: dict[KeyPath, int] = {}
        self._yaml, self._characters = YAML(typ="safe", pure=True), 0
        self._yaml.Scanner, self._yaml.Composer = _Scanner, _Composer
        with warnings.catch_warnings(action="ignore", category=YAMLWarning):
            self.document, self.repeats = self._load(content)

    def locate(self, errors: list[FieldError]) -> list[FileError]:
        return [self._at(self._line_of(field_error.path), str(field_error)) for field_error in errors]

    def _line_of(self, path: KeyPath) -> int:
        found: KeyPath = ()
        for step in path:
            if (*found, step) in self._lines:
                found = (*found, step)
            # A single value may stand where the model has a list.
            elif step != 0:
                break
        return self._lines.get(found, 1)

    def _at(self, line: int, message: str) -> FileError:
        return FileError(file=self._name, line=line, message=message)

    def _refusal(self, message: str, line: int = 1) -> InvalidFile:
        return InvalidFile([self._at(line, message)])

    def _load(self, content: bytes) -> tuple[Any, list[FileError]]:
        if len(content) > MAX_FILE_BYTES:
            raise self._refusal(f"the file is larger than {MAX_FILE_BYTES // 1024} KiB")
        try:
            root = self._compose(content)
            if root is None:
                raise self._refusal("the file is empty")
            repeats = list(self._index(root, ()))
            return self._yaml.constructor.construct_document(root), repeats
        except InvalidFile:
            raise
        except MarkedYAMLError as error:
            raise self._syntax_error(error, content) from None
        except ReaderError as error:
            line = content[: error.position].count(b"\n") + 1
            raise self._refusal(f"cannot be read as text ({error.reason}). Save it as UTF-8", line) from None
        except (TypeError, AssertionError):
            raise self._refusal("YAML cannot read a tagged value here. Remove its tag") from None

    def _compose(self, content: bytes) -> Any:
        try:
            return self._yaml.compose(content)
        except (AssertionError, KeyError):
            line = content.partition(b"%YAML")[0].count(b"\n") + 1
            raise self._refusal("this version of YAML cannot be read. Remove the %YAML line", line) from None

    def _check_scalar(self, node: ScalarNode) -> None:
        """Its constructor's error has no line."""
        try:
            if node.tag in _PARSED:
                self._yaml.constructor.construct_non_recursive_object(node)
        except (ValueError, LookupError, OverflowError):
            kind = str(node.tag).removeprefix(_TAG)
            problem = f"{node.value[:60]!r} is not a YAML {kind}, or is out of range. If it is text, quote it"
            raise self._refusal(problem, node.start_mark.line + 1) from None

    def _syntax_error(self, error: MarkedYAMLError, content: bytes) -> InvalidFile:
        problem = " ".join(filter(None, [error.context, error.problem]))
        if "\\t" in problem:
            problem = "YAML allows no tab here. Use spaces"
        if "alias" in problem:
            problem += ". Put a value that begins with * in quotes"
        mark = error.problem_mark or error.context_mark
        line = mark.line + 1 if mark else 1
        # It looks like any other space, and the parser may stumble only on the next line.
        for number, text in list(enumerate(content.splitlines(), 1))[max(line - 2, 0) : line]:
            if "\N{NO-BREAK SPACE}".encode() in text.partition(b"#")[0]:
                return self._refusal("not valid YAML: this line has a no-break space. Type its spaces again", number)
        return self._refusal(f"not valid YAML: {problem}", line)

    def _too_much(self, amount: str, path: KeyPath) -> InvalidFile:
        # An alias has its anchor's line, so the line is that of the last key on the way which is the file's own.
        line = max((self._lines[path[:length]] for length in range(1, len(path) + 1)), default=1)
        return self._refusal(f"with its aliases written out, the file holds more than {amount}", line)

    def _check_keys_differ(self, ordered_map: SequenceNode) -> None:
        seen = set()
        for key, _ in (pair for item in ordered_map.value if isinstance(item, MappingNode) for pair in item.value):
            if isinstance(key, ScalarNode):
                self._check_scalar(key)
                if (value := self._yaml.constructor.construct_object(key)) in seen:
                    raise self._refusal(f"{key.value[:60]}: is given twice", key.start_mark.line + 1)
                seen.add(value)

    def _index(self, node: Node, path: KeyPath) -> Iterator[FileError]:
        """Note each value's line. Yield each key that is given twice, and keep its first value."""
        if len(path) > _DEEPEST:
            raise self._refusal(_TOO_DEEP, node.start_mark.line + 1)
        if len(self._lines) > _MAX_VALUES:
            raise self._too_much(f"{_MAX_VALUES:,} values", path)
        self._characters += len(str(path[-1:])) + (len(node.value) if isinstance(node, ScalarNode) else 0)
        if self._characters > _MAX_CHARACTERS:
            raise self._too_much(f"{_MAX_CHARACTERS:,} characters", path)
        if isinstance(node, SequenceNode) and node.tag == _TAG + "omap":
            self._check_keys_differ(node)
        if isinstance(node, ScalarNode):
            if node.tag == _TAG + "timestamp" or (_is_text(path, str(node.tag)) and node.tag != _TAG + "null"):
                node.tag = _TAG + "str"
            elif node.style is None and _is_switch((*self._within, *path), node.value):
                node.tag = _TAG + "bool"
            elif node.tag == _TAG + "binary":
                raise self._refusal("!!binary cannot travel. Use `encoding: b64`", node.start_mark.line + 1)
            self._check_scalar(node)
        elif isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self._lines[*path, index] = item.start_mark.line + 1
                yield from self._index(item, (*path, index))
        elif isinstance(node, MappingNode):
            for key, value in list(node.value):
                if not isinstance(key.value, str):
                    raise self._refusal(
                        "a key must be plain text. Is this an unfilled template?", key.start_mark.line + 1
                    )
                if path[-1:] in (("tags",), ("partitions",)) and key.tag != _TAG + "merge":
                    key.tag = _TAG + "str"
                self._check_scalar(key)
                inner, line = (*path, key.value), key.start_mark.line + 1
                if inner in self._lines:
                    repeat = FieldError(path=inner, message=f"is already given on line {self._lines[inner]}")
                    yield self._at(line, str(repeat))
                    node.value.remove((key, value))
                else:
                    self._lines[inner] = line
                    yield from self._index(value, inner)


def _is_switch(path: KeyPath, text: str) -> bool:
    """To cloud-init, as to YAML 1.1, `no` is false. As text, it would count as true."""
    keys = path[2:3] if path[:1] == ("pools",) else path[:1]
    return keys in (("cloud_init",), ("proximity_group",)) and text.lower() in ("yes", "no", "on", "off")


def _is_text(path: KeyPath, tag: str) -> bool:
    """Here YAML's reading would change what was typed: 007 to 7, 1.10 to 1.1, or the mode 0644 to a decimal."""
    keys = [step for step in path if isinstance(step, str)]
    if keys[:1] == ["pools"]:
        del keys[:2]
    if keys[:1] == ["slurm"] and {"features", "options", "node_options", "partition_options"} & {*keys[1:]}:
        return tag != _TAG + "bool" or isinstance(path[-1], int)
    return keys[:1] == ["tags"] or not {*keys[-1:]}.isdisjoint(("args", "command", "checks", "mode", "permissions"))
