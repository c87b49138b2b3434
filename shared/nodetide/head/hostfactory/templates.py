"""Pools, as templates. The last list is kept, since a scheduler that is given none drops the provider for good."""

import hashlib
import logging
import re
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from nodetide.head.head_api import HeadApi
from nodetide.head.home import head_folder, write_atomically
from nodetide.model.api.head_views import Allowance, PoolOffer, SizeOffer
from nodetide.model.errors import BadInput, OperationFailed
from nodetide.model.names import MAX_NAME_LENGTH
from nodetide.model.validation import did_you_mean

log = logging.getLogger(__name__)

Template = dict[str, Any]
# LSF tells cloud hosts by a Boolean resource.
CLOUD_HOST = "nodetidehost"


class _Kept(BaseModel):
    templates: list[Template]


def pool_name_for(template_id: str) -> str:
    """So that the id of an imported template still finds its pool."""
    name = re.sub(r"[^a-z0-9]+", "-", template_id.lower()).strip("-")
    name = name if name[:1].isalpha() else f"pool-{name}".rstrip("-")
    # Ids that are too long often differ only at their end.
    digest = hashlib.sha256(name.encode()).hexdigest()[:5]
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[: MAX_NAME_LENGTH - 6].rstrip('-')}-{digest}"


class Templates:
    def __init__(self, cluster: str, scheduler: str, api: HeadApi) -> None:
        self._cluster, self._scheduler, self._api = cluster, scheduler, api
        self._path = head_folder(cluster) / "templates.json"

    def current(self) -> list[Template]:
        try:
            overview = self._api.overview(machines=False)
        except OperationFailed as trouble:
            if not self._kept():
                raise
            log.warning("%s The templates are those of the last answer.", trouble)
            return self._kept()
        pools = overview.pools
        templates = [_template(pool, self._scheduler) for pool in pools]
        if templates != self._kept():
            write_atomically(self._path, _Kept(templates=templates).model_dump_json())
        return [
            t | {"availableNumber": _available(pool, overview.left)} for t, pool in zip(templates, pools, strict=True)
        ]

    def pool_of(self, template_id: str) -> str:
        wanted = pool_name_for(template_id)
        for source in (self._kept, self.current):
            if wanted in (known := [template["templateId"] for template in source()]):
                return wanted
        hint = did_you_mean(wanted, known)
        raise BadInput(f"There is no template {template_id[:60]!r}.{hint} The templates are {', '.join(known)}.")

    def _kept(self) -> list[Template]:
        with suppress(FileNotFoundError, ValidationError):
            return _Kept.model_validate_json(self._path.read_bytes()).templates
        return []


def _available(pool: PoolOffer, left: Allowance) -> int:
    def most_of(size: SizeOffer) -> int:
        limits = ((left.cores, size.vcpus), (left.cost, size.cost))
        return min([pool.free, *(room // use * size.slots for room, use in limits if room is not None and use)])

    return max((most_of(size) for size in pool.sizes if size.obstacle is None), default=0)


def _template(pool: PoolOffer, scheduler: str) -> Template:
    """It describes one slot, or one machine. Any of the pool's sizes has at least that."""

    def least(figure: str) -> int:
        return max(min(int(getattr(size, figure)) // size.slots for size in pool.sizes), 1)

    attributes: dict[str, object] = {"type": "X86_64", "ncpus": least("vcpus"), "ncores": least("cores")}
    attributes["mem" if scheduler == "lsf" else "nram"] = least("memory_mib")
    if gpus := min(size.gpus // size.slots for size in pool.sizes):
        attributes["ngpus"] = gpus
    if scheduler == "lsf" and not any(value is True for value in pool.attributes.values()):
        attributes[CLOUD_HOST] = True
    template: Template = {"templateId": pool.name, "maxNumber": pool.max}
    template["attributes"] = {name: _pair(value) for name, value in (attributes | pool.attributes).items()}
    if pool.has_slots:
        template["vmTypes"] = {size.name: size.slots for size in pool.sizes}
    if scheduler == "lsf":
        template["vmType"] = pool.sizes[0].name
    return template


def _pair(value: object) -> list[str]:
    if isinstance(value, bool):
        return ["Boolean", str(int(value))]
    return ["String" if isinstance(value, str) else "Numeric", str(value)]
