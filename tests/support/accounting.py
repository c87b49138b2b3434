"""A real slurmdbd and MariaDB beside a private Slurm of this system's own release."""

import getpass
import os
import subprocess
from contextlib import contextmanager

import psutil

from nodetide.local.ports import free_ports, is_listening
from nodetide.local.provision.tools import Tools
from tests.support.stack import eventually


@contextmanager
def accounting(slurm):
    """Restarts the controller with it. Yields a function that runs `sacct`."""
    unpacked, folder, user = Tools.in_environment().accounting, slurm.folder, getpass.getuser()
    conf, (port,), socket = (folder / "slurm.conf").read_text(), free_ports(1), folder / "mariadb.socket"
    munge = next(line for line in conf.splitlines() if line.startswith("AuthInfo="))
    variables = (
        os.environ | unpacked.environment() | {"SLURM_CONF": str(folder / "slurm.conf"), "MYSQL_UNIX_PORT": str(socket)}
    )
    # As for the controller, this keeps slurmdbd on loopback.
    as_head = variables | {
        "LD_PRELOAD": "libnss_wrapper.so",
        "NSS_WRAPPER_HOSTNAME": "head",
        "NSS_WRAPPER_HOSTS": str(folder / "hosts"),
    }
    database = ["--no-defaults", f"--basedir={unpacked.root}/usr", f"--datadir={folder}/mariadb", f"--user={user}"]
    settings = [
        *(munge, "DbdHost=head", f"DbdPort={port}", "CommunicationParameters=NoInAddrAny", f"SlurmUser={user}"),
        *(f"PluginDir={unpacked.libraries}/slurm-wlm", f"PidFile={folder}/slurmdbd.pid", f"LogFile={folder}/dbd.log"),
        *("StorageType=accounting_storage/mysql", "StorageHost=localhost", f"StorageUser={user}"),
    ]
    (folder / "slurmdbd.conf").touch(mode=0o600)
    (folder / "slurmdbd.conf").write_text("\n".join(settings) + "\n")
    subprocess.run(["mariadb-install-db", *database, "--force"], env=variables, check=True, capture_output=True)
    daemons = []

    def start(*command, env):
        with (folder / "accounting.log").open("ab") as log:
            daemons.append(subprocess.Popen(command, env=env, stdout=log, stderr=log))

    def run(name, *options):
        program = unpacked.root / "usr/bin" / name
        return subprocess.run([program, *options], env=as_head, capture_output=True, text=True, check=True).stdout

    try:
        own = [f"--socket={socket}", f"--pid-file={folder}/mariadb.pid", "--skip-networking", "--skip-grant-tables"]
        start("mariadbd", *database, *own, env=variables)
        eventually(socket.exists)
        start("slurmdbd", "-D", env=as_head)
        eventually(lambda: is_listening(port))
        listening = [each for each in psutil.Process(daemons[-1].pid).net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
        lines = ["AccountingStorageType=accounting_storage/slurmdbd", "AccountingStorageHost=head"]
        lines += [f"AccountingStoragePort={port}", f"AccountingStoragePass={munge.partition('socket=')[2]}"]
        (folder / "slurm.conf").write_text(conf + "\n".join(lines) + "\n")
        slurm.restart_controller()
        yield lambda *options: run("sacct", *options)
    finally:
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait(60)
