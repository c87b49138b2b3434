"""What the scheduler writes to a script's input file. It may add keys of its own, and those are passed over."""

import json
import re
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, AliasChoices, BaseModel, BeforeValidator, Field, ValidationError

from nodetide.model.api.head_views import Holding
from nodetide.model.config.setup_values import TagValue
from nodetide.model.config.values import not_a_switch
from nodetide.model.errors import BadInput
from nodetide.model.hostlist_syntax import MAX_HOSTS
from nodetide.model.messages.events import read_json
from nodetide.model.messages.terms import Environment
from nodetide.model.names import node_of, pool_of
from nodetide.model.validation import Invalid, errors_of

MAX_INPUT_BYTES = 32 * 1024 * 1024

InputT = TypeVar("InputT", bound=BaseModel)


def _variables(value: Any) -> Any:
    """A mapping, or LSF's `name=value;name=value`."""
    if isinstance(value, str):
        pairs = [pair.partition("=") for pair in value.split(";") if pair.strip()]
        if not all(sign for _, sign, _ in pairs):
            raise ValueError("must be an object, or text such as name=value;name=value")
        return {name.strip(): text for name, _, text in pairs}
    if isinstance(value, dict):
        return {name: text if isinstance(text, str) else json.dumps(text) for name, text in value.items()}
    return {} if value is None else value


def _in_range(count: int) -> int:
    if not 1 <= count <= MAX_HOSTS:
        raise ValueError(f"must be between 1 and {MAX_HOSTS:,}")
    return count


Word = Annotated[str, Field(max_length=256, coerce_numbers_to_str=True), AfterValidator(str.strip)]


class _Change(BaseModel):
    dry_run: bool = Field(False, validation_alias=AliasChoices("dry-run", "dry_run", "dryRun"))


class _Template(BaseModel):
    id: Word = Field(alias="templateId")
    count: Annotated[int, AfterValidator(_in_range), BeforeValidator(not_a_switch)] = Field(alias="machineCount")


class MachinesWanted(_Change):
    template: _Template
    rc_account: Annotated[TagValue | None, BeforeValidator(lambda name: str(name) if type(name) is int else name)] = (
        None
    )
    user_data: Annotated[Environment, BeforeValidator(_variables)] = Field(
        {}, validation_alias=AliasChoices("user_data", "userData")
    )


class _Request(BaseModel):
    id: Word = Field(alias="requestId")


class Requests(BaseModel):
    requests: list[_Request] = Field(max_length=1000)


class Host(BaseModel):
    name: Word | None = None
    id: Word | None = Field(None, alias="machineId")

    def in_cluster(self, cluster: str) -> Holding | None:
        """None for a host of another provider. A machine's id says more than its name, which is used again."""
        vm = (self.id or "").lower()
        if re.fullmatch(r".{1,55}-[0-9a-f]{8}", vm) and pool_of(cluster, node_of(vm)):
            return Holding(node=node_of(vm), vm=vm)
        node = (self.name or vm).lower().partition(".")[0]
        has_no_other_id = vm.partition(".")[0] in ("", node)
        return Holding(node=node) if pool_of(cluster, node) and len(node) <= 64 and has_no_other_id else None


class HostsReturned(_Change):
    machines: list[Host] = Field(max_length=MAX_HOSTS)


class HostsHeld(BaseModel):
    machines: list[Host] | None = Field(None, max_length=MAX_HOSTS)


def read_input(path: str | None, shape: type[InputT]) -> InputT:
    """No file, or an empty one, is an empty object."""
    content = b""
    try:
        if path is not None:
            with open(path, "rb") as file:
                content = file.read(MAX_INPUT_BYTES + 1)
        if len(content) > MAX_INPUT_BYTES:
            raise BadInput(f"it is larger than {MAX_INPUT_BYTES // 2**20} MiB")
        return shape.model_validate(read_json(content if content.strip() else b"{}"))
    except OSError as error:
        raise BadInput(f"The input {path} cannot be read: {error.strerror}.") from None
    except ValidationError as error:
        raise BadInput(f"The input is invalid: {Invalid(errors_of(error, shape)[:5])}") from None
    except BadInput as error:
        raise BadInput(f"The input is invalid: {error}") from None
