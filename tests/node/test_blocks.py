from concurrent.futures import ThreadPoolExecutor

import pytest

from nodetide.node.agent import host_list
from nodetide.node.agent.blocks import write_block


def test_only_the_block_changes_and_the_files_mode_and_link_stay(tmp_path):
    real, link = tmp_path / "real", tmp_path / "hosts"
    real.write_bytes(b"127.0.0.1 caf\xe9\r\n10.0.0.1 head")
    real.chmod(0o640)
    link.symlink_to(real)
    write_block(link, ["old"])
    real.write_bytes(real.read_bytes() + b"later\n")
    with real.open("rb") as reader:
        write_block(link, ["new"])
        assert b"old" in reader.read()
    assert real.read_bytes() == b"127.0.0.1 caf\xe9\r\n10.0.0.1 head\n# BEGIN nodetide\nnew\n# END nodetide\nlater\n"
    assert (link.is_symlink(), real.stat().st_mode & 0o777, len(list(tmp_path.iterdir()))) == (True, 0o640, 2)


def test_a_block_that_has_lost_its_end_is_refused_and_nothing_is_lost(tmp_path):
    (tmp_path / "hosts").write_text("# BEGIN nodetide\nours\ntheirs\n")
    with pytest.raises(OSError, match="must have both"):
        write_block(tmp_path / "hosts", [])
    assert (tmp_path / "hosts").read_text() == "# BEGIN nodetide\nours\ntheirs\n"


def test_the_blocks_of_several_clusters_share_a_file(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: write_block(tmp_path / "hosts", [f"line {n}"], f"nodetide lab{n}"), range(20)))
    assert (tmp_path / "hosts").read_text().count("line ") == 20


def test_a_reused_name_or_address_belongs_to_its_last_holder_in_any_order():
    given = [("a", "10.0.0.1", 1), ("a", "10.0.0.2", 2), ("b", "10.0.0.3", 3), ("c", "10.0.0.3", 4)]
    entries = [
        {"names": [name], "address": at, "host_key": f"key {since}", "since": since} for name, at, since in given
    ]
    for order in (entries, entries[::-1]):
        assert host_list.known_hosts_lines(host_list.reachable(order)) == ["a,10.0.0.2 key 2", "c,10.0.0.3 key 4"]
