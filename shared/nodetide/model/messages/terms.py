"""What a request may ask for besides a number of nodes."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from nodetide.model.config import setup_values

MAX_ENVIRONMENT_CHARACTERS = 8000
# These would decide which programs the admin's scripts run, as root.
_STEERING = re.compile(r"PATH|IFS|ENV|HOME|PS4|SHELLOPTS|BASH\w*|LD_\w*|PYTHON\w*|PERL5\w*")


def _sound_environment(variables: dict[str, str]) -> dict[str, str]:
    for name in variables:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"{name[:60]!r} cannot be a variable's name. Use letters, digits and _")
        if _STEERING.fullmatch(name):
            raise ValueError(f"{name} may not be set, since it would change what the set-up scripts run")
    if sum(len(name) + len(value) for name, value in variables.items()) > MAX_ENVIRONMENT_CHARACTERS:
        raise ValueError(f"holds more than {MAX_ENVIRONMENT_CHARACTERS:,} characters")
    return variables


Environment = Annotated[dict[str, setup_values.Text], AfterValidator(_sound_environment)]
Tags = Annotated[dict[setup_values.TagName, setup_values.TagValue], Field(max_length=5)]


class Terms(BaseModel):
    """They follow a node from its request to each machine that it gets."""

    model_config = ConfigDict(frozen=True)

    # The asker returns the machines itself. Until then we cannot know that they have no job.
    lend: bool = False
    # The request replaces a machine that cannot be had, perhaps by several smaller ones.
    mixed: bool = False
    # The request's machines are of use only together.
    all_or_nothing: bool = False
    # Only these of the pool's sizes, if any are named.
    sizes: list[str] = []
    tags: dict[str, str] = {}

    def __hash__(self) -> int:
        return hash((self.lend, self.mixed, self.all_or_nothing, *self.sizes, *sorted(self.tags.items())))
