"""What an enrolled agent is told: its files, and who else is there."""

import json

from nodetide.control.admin.encrypted_files import EncryptedFiles
from nodetide.control.context import SharedScan
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import Conflict
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.keys import derive_key
from nodetide.model.records import rows
from nodetide.model.records.nodes import Machine, Node
from nodetide.node.agent.peers import seal_of
from nodetide.node.agent.plan import BootstrapConfig, File, HostEntry


def host_entries(records: ClusterRecords) -> list[HostEntry]:
    spec = records.cluster().spec
    return [_host_entry(spec, machine) for machine in _enrolled(records)]


def bootstrap_config_for(records: ClusterRecords, machine: Machine) -> BootstrapConfig:
    context, spec, now = records.context, records.cluster().spec, records.context.runtime.now()
    entry = json.dumps(_host_entry(spec, machine))
    others = [other for other in _enrolled_by_now(records) if other.vm != machine.vm]
    # A machine that was kept while it booted may still want to finish its set-up.
    is_setting_up = machine.is_starting or (machine.closed and not machine.is_leaving)
    return {
        "seconds_left": (machine.boot_deadline - now).total_seconds() if machine.is_starting else None,
        "files": _files(records, machine.pool) if is_setting_up and machine.pool in spec.pools else [],
        "environment": _environment(records, machine) if is_setting_up else {},
        "card": entry,
        "key": derive_key(context.secret, "peer", machine.vm),
        "peers": [
            {
                "card": _host_entry(spec, other),
                "seal": seal_of(entry.encode(), derive_key(context.secret, "peer", other.vm).encode())
                if other.listens
                else None,
            }
            for other in others
        ],
    }


def _environment(records: ClusterRecords, machine: Machine) -> dict[str, str]:
    request = records.request(machine.request)
    return request.environment if request else {}


def _files(records: ClusterRecords, pool: str) -> list[File]:
    def attempt() -> list[File]:
        files = records.cluster().spec.setup_of(pool).files
        contents = EncryptedFiles(records).contents() if files else {}
        if any(file.digest not in contents for file in files):
            # The cluster was applied between the two reads.
            raise Conflict
        return [
            {
                "path": f.path,
                "owner": f.owner,
                "mode": f.mode,
                "restart": f.restart,
                "content": contents[f.digest or ""],
            }
            for f in files
        ]

    return records.retrying(attempt)


def _enrolled(records: ClusterRecords) -> list[Machine]:
    machines = (node.machine for node in records.scan(rows.NODES, Node))
    return [machine for machine in machines if machine and machine.address]


def _enrolled_by_now(records: ClusterRecords) -> list[Machine]:
    """From a scan that began after this call did. In a burst, all who wait for the same scan share it."""
    now, shared = records.context.runtime.now, records.context.shared_scans.setdefault(records.name, SharedScan())
    asked_at = now()
    with shared.lock:
        if shared.began_at is None or shared.began_at <= asked_at:
            began_at = now()
            shared.machines, shared.began_at = _enrolled(records), began_at
        return shared.machines


def _host_entry(spec: ClusterSpec, machine: Machine) -> HostEntry:
    return {
        "names": list(dict.fromkeys([spec.full_name(machine.node), machine.node])),
        "address": machine.address or "",
        "host_key": machine.host_key,
        "since": (machine.enrolled_at or machine.planned_at).timestamp(),
    }
