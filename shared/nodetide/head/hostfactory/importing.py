"""Turns another provider's templates file into pools, and lists what has no place in one."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

from pydantic import ValidationError

from nodetide.head.hostfactory.templates import pool_name_for
from nodetide.model.config.cluster import Pool
from nodetide.model.errors import BadInput
from nodetide.model.names import MAX_NAME_LENGTH
from nodetide.model.validation import errors_of

MAX_TEMPLATES_BYTES = 1024 * 1024

Keys = dict[str, Any]
# Stands in for what a pool must have, so that one key at a time can be checked.
_ANY_POOL = {"sizes": ["Standard_A1"], "image": "a:b:c:d", "max": 0}
_ADVICE = {
    "customScriptUri": "Save the script, and name it under post_install",
    "userData": "Pass the values to a script as its `args`",
    "keyPairLocation": "The cluster's ssh_public_key logs in",
    "sshPubKeyFile": "The cluster's ssh_public_key logs in",
    "virtualNetwork": "Give the subnet's full id as azure.subnet",
    "securityGroup": "Attach the group to the subnet",
    "nodeArray": "The array's own settings are in CycleCloud. Carry them over by hand",
}


@dataclass
class Imported:
    pools: dict[str, Keys] = field(default_factory=dict)
    left_out: list[dict[str, str]] = field(default_factory=list)

    def leave_out(self, template: str, key: str, why: str) -> None:
        self.left_out.append({"template": template, "key": key, "why": why})


def defaults_of(image: str | None, size: str | None) -> Keys:
    try:
        return _checked({key: value for key, value in (("sizes", size), ("image", image)) if value})
    except ValueError as error:
        raise BadInput(f"--{str(error).replace('sizes[0]', 'size')}") from None


def import_templates(document: Any, defaults: Keys) -> Imported:
    templates = document.get("templates") if isinstance(document, dict) else None
    if not (isinstance(templates, list) and templates):
        raise BadInput('it has no list of "templates", or an empty one.')
    imported = Imported()
    for number, template in enumerate(templates, 1):
        if isinstance(template, dict) and type(template.get("templateId")) in (str, int):
            _import(imported, str(template["templateId"]), template, defaults)
        else:
            imported.leave_out(f"number {number}", "templateId", "It has none, so the template is left out")
    return imported


def _import(imported: Imported, template_id: str, template: Keys, defaults: Keys) -> None:
    pool: Keys = {}
    for key, value in template.items():
        if key == "templateId" or value in (None, "") or (key == "vmType" and template.get("vmTypes")):
            continue
        if key not in _READERS:
            imported.leave_out(template_id, key, _ADVICE.get(key, "A pool has no such key"))
            continue
        for part, read in _parts(key, value):
            try:
                _merge(pool, _checked(read()))
            except ValueError as error:
                imported.leave_out(template_id, part, str(error))
    pool = deepcopy(defaults) | pool
    if "sizes" not in pool:
        return imported.leave_out(template_id, "vmTypes", "It names no size, so the template is left out. Give --size")
    for key, what in (("image", "Add the pool's `image`, or give --image"), ("max", "Add the pool's `max`")):
        if key not in pool:
            imported.leave_out(template_id, key, f"The template has none that fits. {what}")
    name = pool_name_for(template_id)
    spare = (f"{name[: MAX_NAME_LENGTH - 4].rstrip('-')}-{number}" for number in count(2))
    while name in imported.pools:
        name = next(spare)
    if name != template_id:
        finds = "The old id still finds it" if name == pool_name_for(template_id) else "The old id finds another"
        imported.leave_out(template_id, "templateId", f"The pool is named {name}. {finds}")
    imported.pools[name] = {key: pool[key] for key in (*_ANY_POOL, *pool) if key in pool}


def _parts(key: str, value: Any) -> Iterator[tuple[str, Callable[[], Keys]]]:
    """One invalid attribute must not cost the others."""
    if key == "attributes" and isinstance(value, dict):
        for name, pair in value.items():
            yield f"attributes.{name}", partial(_attribute, name, pair)
    else:
        yield key, partial(_READERS[key], value)


def _checked(keys: Keys) -> Keys:
    try:
        sound = Pool.model_validate(_ANY_POOL | keys).model_dump(mode="json", exclude_unset=True)
    except ValidationError as error:
        raise ValueError(str(errors_of(error, Pool)[0])) from None
    sound["sizes"] = [size if "slots" in size else size["name"] for size in sound["sizes"]]
    return {key: sound[key] for key in keys if key in sound}


def _merge(pool: Keys, keys: Keys) -> None:
    for key, value in keys.items():
        pool[key] = pool.get(key, {}) | value if isinstance(value, dict) else value


def _sizes(value: Any) -> Keys:
    is_weighted = isinstance(value, dict)
    return {"sizes": [{"name": name, "slots": slots} for name, slots in value.items()] if is_weighted else value}


def _attribute(name: str, pair: Any) -> Keys:
    kind, value = pair if isinstance(pair, list) and len(pair) == 2 else (None, None)
    kind, text = str(kind).lower(), str(value).strip()
    if kind == "boolean" and text.lower() in ("0", "1", "true", "false"):
        return {"attributes": {name: text.lower() in ("1", "true")}}
    if kind == "numeric" and text.replace(".", "", 1).isdecimal():
        return {"attributes": {name: int(text) if text.isdecimal() else float(text)}}
    if kind == "string":
        return {"attributes": {name: text}}
    raise ValueError('must be a pair such as ["Numeric", "4"]')


def _tags(value: Any) -> Keys:
    pairs = (pair.partition("=") for pair in str(value).split(";") if pair.strip())
    return {"tags": value if isinstance(value, dict) else {name.strip(): text.strip() for name, _, text in pairs}}


_READERS: dict[str, Callable[[Any], Keys]] = {
    "maxNumber": lambda value: {"max": value},
    "vmTypes": _sizes,
    "vmType": _sizes,
    "attributes": lambda value: {"attributes": value},
    "imageId": lambda value: {"image": value},
    "imageName": lambda value: {"image": value},
    "instanceTags": _tags,
    "resourceGroup": lambda value: {"azure": {"resource_group": value}},
    "subnetId": lambda value: {"azure": {"subnet": value}},
    "subnet": lambda value: {"azure": {"subnet": value}},
    "storageAccountType": lambda value: {"os_disk": {"type": value}},
    "interruptible": lambda value: {"priority": "spot" if str(value).lower() in ("1", "true") else "regular"},
}
