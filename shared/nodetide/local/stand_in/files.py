"""What the stand-in keeps on disk: a folder for each VM, its groupings, what an admin made, and a log of calls."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from nodetide.head.home import write_atomically
from nodetide.local.stand_in.guest_files import GuestFiles
from nodetide.sim.compute.scale_sets import ModelSet
from nodetide.sim.compute.vm import ModelPart, ModelVm
from nodetide.sim.management.estate import Estate

_GROUPINGS = TypeAdapter(dict[str, ModelPart])


class Call(BaseModel):
    time: float
    method: str
    path: str
    status: int


class CloudFiles:
    def __init__(self, folder: Path) -> None:
        self._vms = folder / "vms"
        self._calls = folder / "calls.jsonl"
        self._groupings = folder / "groupings.json"
        self._estate = folder / "estate.json"
        self._sets = folder / "sets"
        self._vms.mkdir(parents=True, exist_ok=True)
        self._sets.mkdir(exist_ok=True)
        self._calls.touch()

    def folder_of(self, vm: ModelVm) -> Path:
        return self._vms / vm.name

    def save(self, vm: ModelVm) -> None:
        draft = self.folder_of(vm) / "vm.new"
        draft.parent.mkdir(exist_ok=True)
        # Only what the caller sent is released to it, so the request keeps its unset fields unset.
        # An instance's is kept once, with its set.
        draft.write_text(
            vm.model_dump_json(by_alias=True, exclude_unset=True, exclude={"request"} if vm.scale_set else None)
        )
        draft.replace(draft.with_suffix(".json"))

    def remove(self, vm: ModelVm) -> None:
        shutil.rmtree(self.folder_of(vm), ignore_errors=True)

    def vms(self) -> list[ModelVm]:
        found, paths = [], sorted(self._vms.glob("*/vm.json"))
        sets = self.sets()
        for path in paths:
            # It may go meanwhile, and its set with it.
            with suppress(FileNotFoundError, KeyError):
                saved = json.loads(path.read_bytes())
                shared = {"request": sets[saved["scale_set"]].request} if saved.get("scale_set") else {}
                found.append(ModelVm.model_validate(saved | shared))
        return found

    def sets(self) -> dict[str, ModelSet]:
        found = {}
        for path in self._sets.glob("*.json"):
            with suppress(FileNotFoundError):
                found[path.stem] = ModelSet.model_validate_json(path.read_bytes())
        return found

    def save_set(self, found: ModelSet) -> None:
        write_atomically(self._sets / f"{found.name}.json", found.model_dump_json(by_alias=True, exclude_unset=True))

    def remove_set(self, found: ModelSet) -> None:
        (self._sets / f"{found.name}.json").unlink()

    def console_of(self, vm: ModelVm) -> bytes:
        path = GuestFiles(self.folder_of(vm)).console
        return vm.console.encode() + (path.read_bytes() if path.exists() else b"")

    def groupings(self) -> dict[str, ModelPart]:
        return _GROUPINGS.validate_json(self._groupings.read_bytes()) if self._groupings.exists() else {}

    def save_groupings(self, groupings: dict[str, ModelPart]) -> None:
        write_atomically(self._groupings, _GROUPINGS.dump_json(groupings).decode())

    def estate(self) -> Estate:
        return Estate.model_validate_json(self._estate.read_bytes()) if self._estate.exists() else Estate()

    def save_estate(self, estate: Estate) -> None:
        write_atomically(self._estate, estate.model_dump_json(include={"documents"}))

    def note(self, call: Call) -> None:
        with self._calls.open("a") as file:
            file.write(call.model_dump_json() + "\n")

    def calls(self) -> list[Call]:
        *whole_lines, _ = self._calls.read_text().split("\n")
        return [Call.model_validate_json(line) for line in whole_lines]
