"""`nodetide head install`: the key, the outbox, the hooks and the unit of one cluster, on its head node."""

import os
import pwd
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from nodetide.head.api import Api, Unauthorised
from nodetide.head.grant import Grant
from nodetide.head.head_api import keep_identity
from nodetide.head.home import home, log_path, private_folder, write_atomically
from nodetide.head.link import Link
from nodetide.head.outbox import Outbox
from nodetide.head.profile import Profile, profile_path, read_profile
from nodetide.head.slurm.conf import SHOWS_CLOUD_NODES_FROM, gres_lines
from nodetide.head.slurm.setup import release_here, set_up
from nodetide.head.slurm.site import SiteConf, read_site_conf
from nodetide.head.unit import rights_in, systemd_unit
from nodetide.model.api.layout import Layout
from nodetide.model.errors import BadInput, OperationFailed
from nodetide.model.hostlist import fold
from nodetide.model.keys import head_token

DEFAULT_HOME = Path("/var/lib/nodetide-head")
SYSTEM_UNITS = Path("/etc/systemd/system")
_SET_BY_OUR_LINES = (
    *("ResumeProgram", "SuspendProgram", "ResumeFailProgram"),
    *("PrivateData", "SlurmctldParameters", "SuspendExcNodes", "GresTypes"),
)


@dataclass(frozen=True)
class Options:
    """None leaves a choice as the last install made it."""

    user: str | None = None
    units: Path = SYSTEM_UNITS
    system_files: bool | None = None
    start: bool = True
    # Include the lines in slurm.conf, and restart slurmctld.
    activate: bool = False
    default_pool: str | None = None
    prolog: bool | None = None


@dataclass
class Installed:
    user: str
    files: list[Path] = field(default_factory=list)
    # What is left to the admin.
    steps: list[str] = field(default_factory=list)


def install(cluster: str, grant: Grant | None, options: Options) -> Installed:
    """All is looked at before anything is written. Without a grant, it renews what an earlier one set up."""
    profile = _profile_with(grant) if grant else read_profile()
    layout = _layout_by(grant, profile) if grant else Link(cluster).layout()
    site = read_site_conf() if layout.spec.scheduler == "slurm" else None
    unit = options.units / f"nodetide-{cluster}.service"
    earlier_user, kept_system_files = rights_in(unit)
    account = _account(options.user, earlier_user, site)
    _check(layout, account, options)
    if site and options.activate and not site.includes(_lines_file(site, cluster)):
        _check_nothing_is_overridden(site)
    done = Installed(account.pw_name)
    try:
        private_folder(home())
        write_atomically(profile_path(), profile.text())
        if grant:
            keep_identity(cluster, grant.identity)
        outbox = Outbox(cluster)
        # Made now, so that a command run as root cannot make them its own.
        for path in (log_path(), outbox.folder / "service.lock", outbox.folder / "shipper.lock"):
            path.touch(mode=0o600)
        done.files += [profile_path(), outbox.folder]
        is_changed = site is not None and _configure_slurm(site, layout, options, done)
    finally:
        _hand_over(account)
    system_files = kept_system_files if options.system_files is None else options.system_files
    write_atomically(unit, systemd_unit(cluster, system_files, account.pw_name), mode=0o644)
    done.files.append(unit)
    _start(layout, unit.name, options, is_changed, done)
    return done


def _profile_with(grant: Grant) -> Profile:
    granted = Profile(api_url=grant.api_url, transport=grant.transport, queues=grant.queues)
    if not profile_path().exists():
        return granted
    before = read_profile()
    if before.api_url != grant.api_url:
        raise BadInput(f"{home()} is for {before.api_url}, and the grant for {grant.api_url}. Give another --home.")
    return before.model_copy(update={"transport": grant.transport, "queues": grant.queues})


def _layout_by(grant: Grant, profile: Profile) -> Layout:
    try:
        return Api(head_token(grant.identity.key), profile=profile).call(
            Layout, "GET", f"/heads/{grant.cluster}/layout"
        )
    except Unauthorised:
        raise BadInput("The grant's key no longer counts. Run `nodetide cluster grant` again.") from None


def _account(user: str | None, earlier: str | None, site: SiteConf | None) -> pwd.struct_passwd:
    name = site.settings.get("slurmuser", "root") if site else user or earlier or pwd.getpwuid(os.geteuid()).pw_name
    if user not in (None, name):
        raise BadInput(f"Slurm runs its hooks as {name}, its SlurmUser. Leave --user out.")
    try:
        return pwd.getpwnam(name)
    except KeyError:
        raise BadInput(f"This machine has no user {name[:60]}.") from None


def _check(layout: Layout, account: pwd.struct_passwd, options: Options) -> None:
    if options.default_pool not in (None, *layout.spec.pools):
        raise BadInput(f"--default-pool must be one of {', '.join(layout.spec.pools)}.")
    if not options.units.is_dir():
        raise BadInput(f"There is no folder {options.units} for the unit. Give --units.")
    if os.geteuid() not in (0, account.pw_uid) or not os.access(options.units, os.W_OK):
        raise OperationFailed(f"This writes to {options.units}, and files that {account.pw_name} owns. Run it as root.")
    if layout.spec.head_packs and not os.environ.get("SGE_ROOT"):
        raise OperationFailed("SGE_ROOT is not set, and the service needs it. Source the cell's settings.sh as root.")
    strangers = {path.name for path in home().glob("[!.]*")} if not profile_path().exists() else set()
    if strangers - {"heads", "hooks", "hooks.log"}:
        raise BadInput(f"{home()} holds other files, which would become {account.pw_name}'s. Give another --home.")


def _check_nothing_is_overridden(site: SiteConf) -> None:
    """Slurm keeps only the last line for a key."""
    ours = [key for key in _SET_BY_OUR_LINES if key.lower() in site.settings]
    if own := [key for key in ours if key != "PrivateData" or release_here() < SHOWS_CLOUD_NODES_FROM]:
        advice = "Leave --activate out, add the Include line yourself, and join or remove those settings."
        raise BadInput(f"{site.path} sets {', '.join(own)}, which nodetide's lines would override. {advice}")


def _configure_slurm(site: SiteConf, layout: Layout, options: Options, done: Installed) -> bool:
    """Returns whether slurmctld must be restarted."""
    spec = layout.spec
    lines, scripts, notes = set_up(layout, site, options.default_pool or _default_pool(site, layout), options.prolog)
    done.files += scripts
    done.steps += notes
    if layout.surplus:
        nodes = fold(layout.surplus)
        done.steps.append(f"Run this again once {nodes} have drained. Slurm would end their jobs, so its lines stay.")
        return False
    path = _lines_file(site, spec.name)
    before = path.read_text(errors="replace") if path.exists() else ""
    write_atomically(path, lines, mode=0o644)
    done.files.append(path)
    if gpus := gres_lines(spec, layout.sizes):
        done.steps.append(f"Add to the nodes' gres.conf: {'; '.join(gpus)}")
    if site.includes(path):
        return lines != before
    if options.activate:
        with site.path.open("a") as file:
            file.write(f"\nInclude {path}\n")
    else:
        done.steps.append(f"Add `Include {path}` to {site.path}, and join any lists that both set.")
    return True


def _lines_file(site: SiteConf, cluster: str) -> Path:
    usual = site.path.resolve().with_name("nodetide.conf")
    text = usual.read_text(errors="replace") if usual.exists() else ""
    return (
        usual if not text or text.startswith(f"# Cluster {cluster},") else usual.with_name(f"nodetide-{cluster}.conf")
    )


def _default_pool(site: SiteConf, layout: Layout) -> str | None:
    """The default partition stays what it is. Where there is none at all, a job should not need -p."""
    defaults = [name for name, each in site.partitions.items() if each.get("default", "").upper() == "YES"]
    if defaults:
        return "default" if defaults[-1] == f"{layout.spec.name}-default" else defaults[-1]
    return None if site.partitions else next((name for name, pool in layout.spec.pools.items() if pool.max), None)


def _hand_over(account: pwd.struct_passwd) -> None:
    if home().is_dir() and os.geteuid() == 0:
        for path in (home(), *home().rglob("*")):
            # The service may remove an event meanwhile.
            with suppress(FileNotFoundError):
                os.lchown(path, account.pw_uid, account.pw_gid)


def _start(layout: Layout, unit: str, options: Options, slurm_changed: bool, done: Installed) -> None:
    commands = [["daemon-reload"], ["enable", unit], ["restart", unit]]
    if layout.spec.scheduler == "slurm" and options.activate and not layout.surplus:
        # Even with no change: an earlier run may have ended between the lines and the restart.
        commands.insert(0, ["restart", "slurmctld"])
    elif slurm_changed:
        done.steps.append("Restart slurmctld, once every node has the same slurm.conf.")
    for command in commands:
        if options.start:
            _systemctl(command)
        else:
            done.steps.append(f"systemctl {' '.join(command)}")
    if layout.spec.head_borrows:
        done.steps.append(f"As {done.user}: nodetide hostfactory install {layout.spec.name} --dir PROVIDER_FOLDER")


def _systemctl(arguments: list[str]) -> None:
    try:
        result = subprocess.run(["systemctl", *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    except FileNotFoundError:
        raise OperationFailed("The files are written, and there is no systemctl. Add --no-start.") from None
    if result.returncode:
        raise OperationFailed(
            f"The files are written, and `systemctl {' '.join(arguments)}` failed: {result.stderr.strip()}"
        )
