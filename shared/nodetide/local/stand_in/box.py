"""An isolated VM: this machine's files under a copy-on-write layer, with mounts, processes and a name of its own.

It keeps an admin's set-up from changing this machine by accident. It is no wall against one who means to.
"""

import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from nodetide.local.provision.tools import Tools
from nodetide.local.stand_in import box_image
from nodetide.local.stand_in.guest_files import GuestFacts, GuestFiles, write_files

# The network, the clock, the kernel and the real disks are shared with this machine, and stay out of reach.
_DENIED = ("net_admin", "sys_module", "sys_time", "sys_rawio", "sys_boot", "mknod", "syslog")
LAUNCHER = [
    *("setpriv", "--bounding-set", ",".join(f"-{name}" for name in _DENIED)),
    *("unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child"),
]

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "fuse")
_DISK_BYTES = 2**30
_STATE = "/run/stand-in"


def why_impossible() -> str | None:
    if os.geteuid() != 0:
        return "the local stack does not run as root"
    if not Tools.in_environment().image.root.is_dir():
        return "`make setup` has not run as root"
    done = subprocess.run([*LAUNCHER, "true"], capture_output=True, text=True)
    return done.stderr.strip() if done.returncode else None


def boot(files: GuestFiles) -> None:
    if os.getpid() != 1:
        raise OSError("An isolated VM must be started in namespaces of its own.")
    facts, document = files.facts(), files.document()
    is_first = not (files.folder / "changes").exists()
    _enter(files, facts)
    socket.sethostname(document.get("hostname") or files.facts().name)
    os.environ["GUEST_STATE"] = _STATE
    os.environ["PATH"] = f"{box_image.PROGRAMS}:{os.environ['PATH']}:/usr/sbin:/sbin"
    if is_first:
        box_image.install(facts)
    Path("/run/sshd").mkdir()
    _run("systemctl", "restart", "ssh")
    _play_cloud_init(document, is_first)


def shut_down() -> None:
    """A disk that is not unmounted would lose what it has not yet written."""
    listed = subprocess.run(["findmnt", "--json", "--list", "--types", "fuse.ext4"], capture_output=True).stdout
    for mount in json.loads(listed or "{}").get("filesystems", []):
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(["umount", mount["target"]], timeout=2)


def _enter(files: GuestFiles, facts: GuestFacts) -> None:
    root = files.folder / "root"
    for name in ("root", "changes", "work", "disks", "../../shares"):
        (files.folder / name).mkdir(exist_ok=True)
    # Relative, because a comma or a colon in the folder's path would split the options.
    _run("mount", "-t", "overlay", "-o", "lowerdir=/,upperdir=changes,workdir=work", "overlay", root)
    _run("mount", "-t", "proc", "proc", root / "proc")
    for name in ("dev", "run", "sys"):
        _run("mount", "-t", "tmpfs", "-o", "mode=755", name, root / name)
    (root / "dev/pts").mkdir()
    _run("mount", "-t", "devpts", "-o", "newinstance,ptmxmode=666,gid=5,mode=620", "devpts", root / "dev/pts")
    for name, target in {"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1"}.items():
        (root / "dev" / name).symlink_to(target)
    (root / "dev/stderr").symlink_to("fd/2")

    shared = [f"/dev/{name}" for name in _DEVICES if Path("/dev", name).exists()] + ["/tmp"]
    shared.append(tempfile.gettempdir())
    # The copy-on-write layer covers one file system, and these may lie on another.
    needed = [sys.prefix, sys.base_prefix, str(Path(__file__).parents[2]), os.environ["GUEST_PYTHON"]]
    needed += [os.path.dirname(conf)] if (conf := os.environ.get("SLURM_CONF")) else []
    for path in dict.fromkeys(shared):
        _bind(root, Path(path), path)
    for path in ["/proc/sys", "/sys/devices", *(path for path in needed if not (root / path[1:]).exists())]:
        _bind(root, Path(path), path, "ro")
    # It is this VM's own, by its namespace. An instance of a scale set sets it.
    _run("mount", "--bind", "/proc/sys/kernel/hostname", root / "proc/sys/kernel/hostname")
    _bind(root, files.meminfo, "/proc/meminfo", "ro")
    for own in (files.console, files.folder.parents[1] / "shares"):
        _bind(root, own, f"{_STATE}/{own.name}")
    _attach_disks(root, files.folder / "disks", facts)
    os.chroot(root)
    os.chdir("/")


def _attach_disks(root: Path, folder: Path, facts: GuestFacts) -> None:
    """Image files, under the names that Azure's disks have on a size of this kind."""

    def attach(device: str, link: str | None = None, model: str = "", namespace: int = 0) -> Path:
        image = folder / device
        image.touch()
        os.truncate(image, _DISK_BYTES)
        _bind(root, image, f"/dev/{device}")
        if link:
            (root / "dev/disk/azure" / link).parent.mkdir(parents=True, exist_ok=True)
            (root / "dev/disk/azure" / link).symlink_to(f"/dev/{device}")
        else:
            facts = {"device/model": f"{model}\n", "nsid": f"{namespace}\n"}
            write_files(root, [{"path": f"/sys/block/{device}/{name}", "content": facts[name]} for name in facts])
        return image

    for lun in facts.data_luns:
        if facts.local_disk == "nvme":
            attach(f"nvme0n{lun + 2}", model="MSFT NVMe Accelerator v1.0", namespace=lun + 2)
        else:
            attach(f"data{lun}", f"scsi1/lun{lun}")
    if facts.local_disk == "nvme":
        attach("nvme1n1", model="Microsoft NVMe Direct Disk v2", namespace=1)
    elif facts.local_disk and not attach("sdb1", "resource-part1").stat().st_blocks:
        # On Azure, cloud-init does this to a fresh resource disk.
        _run("mkfs.ext4", "-q", folder / "sdb1")


def _play_cloud_init(document: dict[str, Any], is_first: bool) -> None:
    """bootcmd, write_files and runcmd. Any other key is passed over."""
    errors = ["bootcmd failed"] if _run_lines(document.get("bootcmd", [])) else []
    if is_first:
        write_files(Path("/"), document["write_files"])
        errors += ["scripts-user failed"] if _run_lines(document["runcmd"]) else []
    else:
        for unit in Path("/etc/systemd/system/stand-in.wants").iterdir():
            _run("systemctl", "restart", unit.name)
    result = Path("/run/cloud-init/result.new")
    result.parent.mkdir()
    result.write_text(json.dumps({"v1": {"errors": errors}}))
    result.rename(result.with_suffix(".json"))


def _run_lines(commands: list[str | list[object]]) -> int:
    script = "\n".join(line if isinstance(line, str) else shlex.join(map(str, line)) for line in commands)
    with open("/var/log/cloud-init-output.log", "ab") as log:
        return subprocess.run(["sh", "-c", script], stdin=subprocess.DEVNULL, stdout=log, stderr=log).returncode


def _bind(root: Path, source: Path, target: str, *options: str) -> None:
    inside = root / target.lstrip("/")
    inside.parent.mkdir(parents=True, exist_ok=True)
    if not inside.exists():
        inside.mkdir() if source.is_dir() else inside.touch()
    _run("mount", "-o", ",".join(["bind", *options]), source, inside)


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
