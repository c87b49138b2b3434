"""Another provider's templates file, as pools."""

import json

import pytest
from ruamel.yaml import YAML

from nodetide.cli.head.hostfactory import import_file
from nodetide.head.hostfactory.importing import import_templates
from nodetide.head.hostfactory.templates import pool_name_for
from nodetide.model.errors import BadInput
from tests.support import clusters

EXAMPLE = clusters.PROJECT / "examples/azureccprov_templates.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_pools_make_a_valid_cluster_and_what_is_left_out_is_listed(tmp_path, capsys, encoding):
    (tmp_path / "file").write_text(EXAMPLE.read_text(), encoding=encoding)
    import_file(tmp_path / "file", image="a:b:c:1")
    printed = capsys.readouterr()
    execute, large = clusters.spec(scheduler="symphony", **YAML(typ="safe").load(printed.out)).pools.values()
    assert ([size.slots for size in execute.sizes], execute.max, execute.image) == ([16, 8, 4], 400, "a:b:c:1")
    assert (large.priority, large.tags, large.has_slots) == ("spot", {"team": "risk", "desk": "rates"}, False)
    assert large.attributes == {"mem": 60000, "cyclecloudhost": True}
    assert all(words in printed.err for words in ("customScriptUri: Save the script", "named large-memory"))
    assert pool_name_for("Large_Memory") == "large-memory"


def test_one_invalid_value_costs_only_itself_and_no_two_templates_share_a_pool():
    sound = {"templateId": "a", "maxNumber": "4", "vmType": "standard_d2s_v5, Standard_D4s_v5", "imageId": "a:b:c:1"}
    odd = {
        "templateId": "A",
        "maxNumber": -1,
        "imageId": "lsfimage",
        "attributes": {"a": ["Numeric", "x"], "b": ["String", 7]},
    }
    imported = import_templates({"templates": [sound, sound | odd, {"templateId": "b"}, 5]}, {})
    sizes = ["Standard_D2s_v5", "Standard_D4s_v5"]
    assert imported.pools == {
        "a": {"sizes": sizes, "image": "a:b:c:1", "max": 4},
        "a-2": {"sizes": sizes, "attributes": {"b": "7"}},
    }
    keys = ["maxNumber", "imageId", "attributes.a", "image", "max", "templateId", "vmTypes", "templateId"]
    assert [each["key"] for each in imported.left_out] == keys


@pytest.mark.parametrize("document", [[], {"templates": []}, {"templates": {"a": 1}}])
def test_a_file_without_templates_is_refused(tmp_path, document):
    (tmp_path / "file").write_text(json.dumps(document))
    with pytest.raises(BadInput, match='file: it has no list of "templates"'):
        import_file(tmp_path / "file")


def test_a_repeated_key_a_missing_size_and_long_ids_that_begin_alike_all_carry_over(tmp_path, capsys):
    ids = [f"Template-Standard-D4s-v5-{end}" for end in ("CPU", "GPU")]
    templates = ", ".join(f'{{"templateId": "{each}", "maxNumber": 1, "maxNumber": 2}}' for each in ids)
    (tmp_path / "file").write_text(f'{{"templates": [{templates}]}}')
    import_file(tmp_path / "file", image="a:b:c:1", size="standard_d4s_v5")
    pools = clusters.spec(**YAML(typ="safe").load(capsys.readouterr().out)).pools
    assert {name: pool.max for name, pool in pools.items()} == dict.fromkeys(map(pool_name_for, ids), 2)
    assert len(pools) == 2
    with pytest.raises(BadInput, match="--image: must be"):
        import_file(tmp_path / "file", image="ubuntu")
