"""The site's own slurm.conf, with the files that it includes."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nodetide.model.errors import OperationFailed

_USUAL_PLACES = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/usr/local/etc/slurm.conf")
# Ends each line that gives way to one of the site's own.
UNLESS_THE_SITE_HAS_ONE = _DEFAULT = "# nodetide's default"
_COMMENT = re.compile(rf"(?<!\\)(?!{_DEFAULT}$)#.*", re.MULTILINE)
_CONTROLLERS = ("slurmctldhost", "controlmachine", "backupcontroller")
_INCLUDE = re.compile(r"\s*include\s+(\S+)", re.IGNORECASE)
_SETTING = re.compile(r'(\w+)\s*=\s*(?:"([^"]*)"|(\S*))')
_ITEMS = ("nodename", "partitionname", "nodeset", "downnodes", "frontendname")


@dataclass(frozen=True)
class SiteConf:
    """Keys are in lower case. As in Slurm, the last line for a key counts."""

    path: Path
    files: list[Path]
    settings: dict[str, str]
    partitions: dict[str, dict[str, str]]
    # The settings without the lines that nodetide gives only to a site that has none of its own.
    own: dict[str, str] = field(default_factory=dict)
    # All lines for these two keys, in their order.
    prologs: list[str] = field(default_factory=list)
    controllers: list[str] = field(default_factory=list)

    def includes(self, path: Path) -> bool:
        return path.resolve() in self.files

    def words(self, key: str) -> list[str]:
        return self.settings.get(key, "").lower().split(",")


def read_site_conf() -> SiteConf:
    if conf := find_site_conf():
        return conf
    place = os.environ.get("SLURM_CONF") or _USUAL_PLACES[0]
    raise OperationFailed(f"There is no {place}. Run this on Slurm's head node, or set SLURM_CONF.")


def find_site_conf() -> SiteConf | None:
    places = [os.environ["SLURM_CONF"]] if os.environ.get("SLURM_CONF") else _USUAL_PLACES
    path = next((Path(place).absolute() for place in places if os.path.isfile(place)), None)
    if path is None:
        return None
    conf, defaults = SiteConf(path, [], {}, {}), dict[str, str]()
    for line in _lines(path, conf):
        line, is_default = line.removesuffix(_DEFAULT), line.endswith(_DEFAULT)
        found = {key.lower(): (quoted or bare).replace("\\#", "#") for key, quoted, bare in _SETTING.findall(line)}
        if found.get("partitionname", "").upper() == "DEFAULT":
            defaults |= found
        elif "partitionname" in found:
            conf.partitions[found["partitionname"]] = defaults | found
        elif found.keys().isdisjoint(_ITEMS):
            conf.settings.update(found)
            conf.own.update({} if is_default else found)
            conf.prologs.extend(filter(None, [found.get("prologslurmctld")]))
            conf.controllers.extend(filter(None, map(found.get, _CONTROLLERS)))
    return conf


def _lines(path: Path, conf: SiteConf) -> Iterator[str]:
    if conf.includes(path):
        return
    conf.files.append(path.resolve())
    text = _COMMENT.sub("", path.read_text(errors="replace")) if path.is_file() else ""
    for line in re.sub(r"\\[ \t]*\n", "", text).splitlines():
        if included := _INCLUDE.match(line):
            yield from _lines(conf.path.parent / included[1].replace("%c", conf.settings.get("clustername", "")), conf)
        else:
            yield line
