"""The files that a cluster file names: scripts, cloud-config, and files to deliver. Each is read into the document."""

import base64
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from nodetide.model.config.setup import MAX_CUSTOM_DATA_BYTES, MAX_FILES_BYTES
from nodetide.model.errors import BadInput
from nodetide.model.validation import FieldError, KeyPath

_CLOUD_CONFIG = "#cloud-config"
_IN_CUSTOM_DATA = f"It travels in the VM's custom data, which holds {MAX_CUSTOM_DATA_BYTES:,} bytes"


class Attachments:
    def __init__(self, folder: Path, read_cloud_config: Callable[[str, bytes], Any]) -> None:
        self._folder, self._read_cloud_config = folder, read_cloud_config
        self.errors: list[FieldError] = []

    def attach(self, document: Any) -> Any:
        """A copy, since aliases make sections share their values. An error in the shape is left for the model."""
        document = self._section(document, ())
        if isinstance(document, dict) and isinstance(pools := document.get("pools"), dict):
            document["pools"] = {name: self._section(pool, ("pools", str(name))) for name, pool in pools.items()}
        return document

    def _section(self, section: Any, at: KeyPath) -> Any:
        if not isinstance(section, dict):
            return section
        readers = {
            "pre_install": self._script,
            "post_install": self._script,
            "cloud_init": self._cloud_config,
            "files": self._file,
        }
        section = dict(section)
        for key, read in readers.items():
            if isinstance(value := section.get(key), list):
                section[key] = [read(item, (*at, key, index)) for index, item in enumerate(value)]
            elif value is not None:
                section[key] = read(value, (*at, key))
        return section

    def _script(self, script: Any, at: KeyPath) -> Any:
        script = {"path": script} if isinstance(script, str) else script
        if not _names_a_file(script, "path"):
            return script
        text = self._read(script["path"], at, MAX_CUSTOM_DATA_BYTES, _IN_CUSTOM_DATA, _script_text)
        return script | {"content": text or ""}

    def _file(self, file: Any, at: KeyPath) -> Any:
        if not _names_a_file(file, "source"):
            return file
        limit = f"A cluster's files may hold {MAX_FILES_BYTES // 1024} KiB in all"
        content = self._read(file["source"], at, MAX_FILES_BYTES, limit, base64.b64encode)
        # A file that could not be read has its error already, and is not to be called empty too.
        return file | {"content": "AA==" if content is None else content.decode()}

    def _cloud_config(self, path: Any, at: KeyPath) -> Any:
        if not _names_a_file({"path": path}, "path"):
            return path
        return self._read(path, at, MAX_CUSTOM_DATA_BYTES, _IN_CUSTOM_DATA, partial(self._parse, path)) or {}

    def _parse(self, path: str, content: bytes) -> Any:
        if content.startswith((b"#!", b"Content-Type:", b"## template:")):
            raise BadInput(f"{path} is no {_CLOUD_CONFIG} document. A script belongs under pre_install or post_install")
        return self._read_cloud_config(path, content)

    def _read(self, name: str, at: KeyPath, most: int, why_not: str, convert: Callable[[bytes], Any]) -> Any:
        try:
            path = self._folder / Path(name).expanduser()
            if not path.is_file():
                hint = ". A script's arguments go under `args`" if " " in name else ""
                raise BadInput(f"there is no file {path}. Paths are relative to the cluster file{hint}")
            with path.open("rb") as file:
                content = file.read(most + 1)
            if len(content) > most:
                raise BadInput(f"{name} is too large. {why_not}")
            return convert(content)
        except BadInput as error:
            cause = str(error)
        except UnicodeDecodeError:
            cause = f"{name} cannot be read as text. Save it as UTF-8"
        except (OSError, RuntimeError) as error:
            cause = f"{name} cannot be read: {getattr(error, 'strerror', error)}"
        self.errors.append(FieldError(path=at, message=cause))
        return None


def _names_a_file(entry: Any, key: str) -> bool:
    name = entry.get(key) if isinstance(entry, dict) and "content" not in entry else None
    # A script or a key that is pasted in place of its path must not be quoted back.
    return isinstance(name, str) and name.isprintable()


def _script_text(content: bytes) -> str:
    # A byte-order mark or a carriage return would make the first line name an interpreter that does not exist.
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
