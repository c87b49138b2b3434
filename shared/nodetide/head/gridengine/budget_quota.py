"""A resource quota set that keeps a used-up budget's new jobs off the hosts that are up, until a look finds them.

Its rules can name a user or a project, but not the account of `qsub -A`.
"""

import logging
import re
import tempfile
from collections.abc import Iterator, Sequence

from nodetide.head.gridengine.commands import Commands
from nodetide.head.gridengine.configuration import names_of
from nodetide.head.gridengine.places import host_group_of
from nodetide.head.gridengine.planning import Look
from nodetide.model.api.jobs import ExhaustedBudget
from nodetide.model.errors import OperationFailed

log = logging.getLogger(__name__)

_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


class BudgetQuota:
    def __init__(self, cluster: str, commands: Commands) -> None:
        self._cluster, self._commands, self._name = cluster, commands, f"nodetide-{cluster}-budgets"
        self._made_for: object = None

    def follow(self, look: Look, exhausted: Sequence[ExhaustedBudget]) -> None:
        groups = {host_group_of(self._cluster, pool) for pool in look.overview.pools} & look.configuration.groups.keys()
        if self._made_for == (basis := (groups, exhausted)):
            return
        try:
            self._replace(
                [
                    f"limit {who} hosts {','.join(sorted(groups))} to slots=0"
                    for who in self._owners(exhausted)
                    if groups
                ]
            )
            self._made_for = basis
        except OperationFailed as error:
            log.warning("%s", error)

    def _owners(self, exhausted: Sequence[ExhaustedBudget]) -> Iterator[str]:
        accounts = {budget.account.lower() for budget in exhausted if budget.account}
        projects = names_of(self._commands, "-sprjl") if accounts else []
        yield from (f"projects {name}" for name in projects if name.lower() in accounts)
        for budget in (budget for budget in exhausted if not budget.account):
            if budget.user is None or _PLAIN_NAME.fullmatch(budget.user):
                yield f"users {budget.user or '*'}"

    def _replace(self, rules: list[str]) -> None:
        if self._name in names_of(self._commands, "-srqsl"):
            self._commands.qconf("-drqs", self._name)
        if rules:
            with tempfile.NamedTemporaryFile("w") as file:
                file.write("\n".join(["{", f"name {self._name}", "enabled TRUE", *rules, "}\n"]))
                file.flush()
                self._commands.qconf("-Arqs", file.name)
