"""The head node's knowledge of the machines: a marked block in a hosts file, and one in a known_hosts file."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

from nodetide.head.home import head_folder
from nodetide.model.api.head_views import HostView
from nodetide.node.agent import host_list
from nodetide.node.agent.blocks import write_block
from nodetide.node.agent.plan import HostEntry

SYSTEM_HOSTS, SYSTEM_KNOWN_HOSTS = Path("/etc/hosts"), Path("/etc/ssh/ssh_known_hosts")
HOSTS_VARIABLE, KNOWN_HOSTS_VARIABLE = "NODETIDE_HOSTS_FILE", "NODETIDE_KNOWN_HOSTS"


@dataclass(frozen=True)
class HostFiles:
    """Unless told others, these lie in the cluster's own folder, so that trying nodetide changes no system file."""

    cluster: str
    hosts: Path | None = None
    known_hosts: Path | None = None

    @property
    def own_known_hosts(self) -> Path:
        return head_folder(self.cluster) / "known_hosts"

    def write(self, machines: list[HostView]) -> None:
        entries = host_list.reachable(cast(HostEntry, machine.model_dump()) for machine in machines)
        folder, label = head_folder(self.cluster), f"nodetide {self.cluster}"
        # Keys first, so that a name never leads to a machine whose key is unknown.
        for path in filter(None, [self.own_known_hosts, self.known_hosts]):
            write_block(path, host_list.known_hosts_lines(entries), label)
        write_block(folder / "ssh_config", (line for entry in entries for line in self._ssh_config(entry)), label)
        write_block(self.hosts or folder / "hosts", host_list.hosts_lines(entries), label)

    def _ssh_config(self, entry: HostEntry) -> list[str]:
        options = [f"HostName {entry['address']}", known_hosts_option(self.own_known_hosts)]
        return [f"Host {' '.join(entry['names'])}", *(f"    {option}" for option in options)]


def known_hosts_option(path: Path) -> str:
    text = str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'UserKnownHostsFile "{text}"'
