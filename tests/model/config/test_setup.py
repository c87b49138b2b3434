"""The set-up keys of a cluster file, and the files that they name."""

import base64
import random
import re

import pytest

from nodetide.cli.clusters.validate import validate
from nodetide.model.config.cluster_file import ClusterFile
from nodetide.model.config.yaml_file import InvalidFile
from tests.support import clusters

# Eleven lines. What a test adds begins on line 12.
START = f"""\
name: lab
scheduler: none
azure: {{subscription: {clusters.SUBSCRIPTION}, resource_group: g, location: westeurope,
  subnet: {clusters.SUBNET}}}
ssh_public_key: {clusters.KEY}
pools:
  other: {{sizes: [Standard_F2s_v2], image: "a:b:c:1", max: 1}}
  cpu:
    sizes: [Standard_F2s_v2]
    image: a:b:c:1
    max: 300
"""


@pytest.fixture
def read(tmp_path):
    def read(text, **files):
        for name, content in {"ok": b"true\n", **files}.items():
            (tmp_path / name).write_bytes(content)
        path = tmp_path / "lab.yaml"
        path.write_text(START + text)
        validate(path)
        return ClusterFile(str(path), path.read_bytes()).spec

    return read


def test_a_pool_adds_to_the_clusters_lists_and_overrides_the_rest(read):
    cluster = read("""\
    users: [{name: b, uid: 2002}]
    post_install: {path: ok, args: [second]}
    scratch: /fast
    tags: {team: b}
    health: {min_free_mb: 200, checks: [second]}
users: [{name: a, uid: 2001}]
post_install: ok
scratch: /scratch
tags: {team: a, site: x}
health: {interval: 5s, min_free_mb: 900, checks: first}
mounts:
""")
    stored = type(cluster).model_validate_json(cluster.model_dump_json())
    cpu, other = stored.setup_of("cpu"), stored.setup_of("other")
    assert ([user.name for user in cpu.users], len(other.users)) == (["a", "b"], 1)
    assert [script.args for script in cpu.post_install] == [[], ["second"]]
    assert (cpu.scratch.path, other.scratch.path, cpu.tags) == ("/fast", "/scratch", {"team": "b", "site": "x"})
    assert (cpu.health.interval.seconds, cpu.health.min_free_mb, other.health.min_free_mb) == (5, 200, 900)
    assert [check.command[-1] for check in cpu.health.checks] == ["first", "second"]


def test_what_yaml_would_take_for_a_number_or_a_date_stays_as_it_was_typed(read):
    cluster = read("""\
pre_install: {path: ok, args: [007, 1.10, true, 2026-01-02, 0x1F, "$(a b)"]}
tags: {2026: 0042, paid: false}
files: [{source: ok, path: /a, mode: 0400}, {source: ok, path: /b, mode: 0o644}, {source: ok, path: /c, mode: 755}]
health: {checks: [true, {command: [sleep, 1.50]}]}
cloud_init: {write_files: [{path: /d, permissions: 0644}]}
""")
    assert cluster.pre_install[0].args == ["007", "1.10", "true", "2026-01-02", "0x1F", "$(a b)"]
    assert cluster.tags == {"2026": "0042", "paid": "false"}
    assert [file.mode for file in cluster.files] == ["400", "644", "755"]
    assert [check.command for check in cluster.health.checks] == [["sh", "-c", "true"], ["sleep", "1.50"]]
    assert cluster.cloud_init[0]["write_files"][0]["permissions"] == "0644"


def test_no_in_a_cloud_init_mapping_is_false_as_it_is_in_a_file(read):
    cluster = read('cloud_init: {fs_setup: [{overwrite: no, label: "no"}]}\nproximity_group: yes\n')
    assert (cluster.cloud_init[0]["fs_setup"], cluster.proximity_group) == ([{"overwrite": False, "label": "no"}], True)


def test_files_are_read_as_people_save_them_and_a_secret_byte_for_byte(read):
    cluster = read(
        "pre_install: a.sh\ncloud_init: b.yaml\nfiles: [{source: key, path: /key}]\n",
        **{"a.sh": "#!/bin/sh\r\necho é\r\n".encode("utf-8-sig"), "key": b"\xef\xbb\xbf\r\n\x00"},
        **{"b.yaml": "#cloud-config\r\n---\r\npackage_update: yes\r\n".encode("utf-16")},
    )
    assert (cluster.pre_install[0].content, cluster.cloud_init) == ("#!/bin/sh\necho é\n", [{"package_update": True}])
    assert base64.b64decode(cluster.files[0].content) == b"\xef\xbb\xbf\r\n\x00"
    assert cluster.files[0].content not in cluster.model_dump_json() + repr(cluster)


NOISE = base64.b64encode(random.Random(1).randbytes(40_000))
FILES = {"noise": NOISE, "huge": b"#" * 200_000, "wide": "true".encode("utf-16"), "sh": b"#!/bin/sh", "bad": b"a: [\n"}
REFUSED = {
    "users: [{name: a, uid: 5},\n  {name: b, uid: 5}]": r"13: users\[1\].uid: 5 is already the id of user a",
    "    users: [{name: a, uid: 6}]\nusers: [{name: a, uid: 5}]": r"12: pools.cpu.users\[0\].name: .* already a user a",
    "groups: [{name: a, gid: 5}, {name: b, gid: 5}]": "12: .* already the id of group a",
    "groups: [{name: a, gid: 5}]\nusers: [{name: a, uid: 6}]": "13: .* group a with id 6, .* id 5",
    "users: [{name: nodetide, uid: 5}]": "12: .* is taken",
    "users: [{name: --badname, uid: 5}]": "12: .* must start with a letter",
    "users: [{name: a, uid: 0}]": "12: .* greater than or equal to 1",
    "users: [{name: a, uid: 5, sodo: true}]": "12: .* Did you mean sudo",
    "    mounts: [{source: a, path: /data/in/}]\nscratch: /data": "12: .* /data/in overlaps the mount at /data",
    "mounts: [{source: a, path: /var}]": "12: .* would hide /var/lib/nodetide",
    "mounts: [{source: a, path: data}]": "12: .* full path",
    'mounts: [{source: "a\\n/dev/sda /x", path: /a}]': "12: .* one line",
    'mounts: [{source: a, path: /a, options: "user=a,password=hunter2"}]': "12: .* no password",
    "proxy: http://a:hunter2@proxy:3128": "12: proxy.url: must hold no password",
    "proxy: proxy.internal": "12: .* with its port",
    "scratch: {path: /a, encrypted: true}": "12: .* Did you mean encrypt",
    "pre_install: absent.sh": "12: pre_install: there is no file .*absent.sh",
    "pre_install: .": "12: pre_install: there is no file",
    "pre_install: |\n  #!/bin/sh\n  echo hunter2": "12: .* one line",
    "pre_install: wide": "12: .* Save it as UTF-8",
    "pre_install: huge": "12: .* too large.* 65,535",
    "    pre_install: noise": "8: pools.cpu: its custom data would be .* 65,535",
    "    pre_install: {path: ok, timeout: 1h}": "12: .* longer than pool cpu's boot_timeout of 10m",
    "pre_install: {path: ok, time: 1m}": "12: .* Did you mean timeout",
    "cloud_init: sh": "12: .* belongs under pre_install",
    "cloud_init: bad": "12: cloud_init: bad:2: not valid YAML",
    "cloud_init: {hostname: a}": "12: .* is set by nodetide",
    "cloud_init: {runcmd: reboot}": "12: .* must be a list",
    "files: [{source: huge, path: /a}]": "12: .* 160 KiB",
    "files: [{source: ok, path: /home/a}]\nmounts: [{source: a, path: /home}]": "12: .* hidden by the mount at /home",
    "files: [{source: ok, path: /a, mode: rw}]": "12: .* octal",
    "tags: {Nodetide-cluster: other}": "12: .* reserved",
    "tags: {a: 1, A: 2}": "12: .* differ only in case",
    "    infiniband: true": "11: pools.cpu.max: .* at most 200",
    "    zones: [1, 2]\nproximity_group: true": "12: .* at most one zone",
    "cloud_init:\n  runcmd:\n  - echo Status: done": "14: .* Put it in quotes",
    "cloud_init: {write_files: [a]}": "12: .* with a path",
    "cloud_init: {write_files: [{path: /a, content: !!binary YQ==}]}": "12: .*encoding: b64",
    "cloud_init: {user: {name: a}}": "12: .* use `users`",
    "mounts: [{source: //a.file.core.windows.net/b, path: /a}]": "12: .* give its `type`",
    'mounts: [{source: "//a:hunter2@b/c", path: /a, type: cifs}]': "12: .* no password",
    'mounts: [{source: "a:/b", path: /a, options: vers=4.1,hard}]': "12: .* put that in quotes",
    "files: [{source: empty, path: /etc/munge/munge.key}]": "12: .* is empty",
    "files: [{source: absent, path: /etc/munge/munge.key}]": "12: .* there is no file",
    "files: [{source: ok, path: /etc/munge/}]": "12: .* own name",
    "post_install: ok --fast": "12: .* under `args`",
    "health: {interval: 0s}": "12: .* at least 1s",
}


@pytest.mark.parametrize(("text", "expected"), REFUSED.items(), ids=range(len(REFUSED)))
def test_what_can_be_known_beforehand_is_refused_with_its_line(read, text, expected):
    with pytest.raises(InvalidFile) as caught:
        read(text + "\n", empty=b"", **FILES)
    (field_error,) = caught.value.errors
    assert re.match(expected, f"{field_error.line}: {field_error.message}"), field_error
    assert "hunter2" not in field_error.message


def test_a_fault_elsewhere_hides_none_between_the_parts_of_a_set_up(read):
    text = "    priority: spot\n    infiniband: true\n    min: some\nusers: [{name: a, uid: 5}, {name: b, uid: 5}]\n"
    with pytest.raises(InvalidFile) as caught:
        read(text + "domain: a..b\npost_install: absent\n")
    assert [field_error.line for field_error in caught.value.errors] == [11, 12, 14, 15, 16, 17]
