"""How `status` asks. The end-to-end tests have what it shows."""

import json
import threading

from nodetide.cli.reports import status
from tests.support.world import World


def test_clusters_are_asked_side_by_side_so_that_their_time_limits_do_not_add_up(monkeypatch, capsys):
    names, sample = ["a", "b", "c"], World().status()
    all_have_asked = threading.Barrier(len(names))

    class Client:
        def clusters(self):
            return [sample.model_copy(update={"name": name}) for name in names]

        def status(self, name, afresh):
            all_have_asked.wait(20)
            return sample.model_copy(update={"name": name})

    monkeypatch.setattr(status, "ImpatientClient", Client)
    status.status(as_json=True)
    assert [each["name"] for each in json.loads(capsys.readouterr().out)] == names
