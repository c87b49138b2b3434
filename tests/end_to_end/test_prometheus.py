"""Debian's Prometheus scrapes the local stack, with the files of examples/monitoring."""

import json
import re
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest
import requests
from ruamel.yaml import YAML

from nodetide.adapters.endpoints import Endpoint
from nodetide.adapters.tables import TableStore
from nodetide.local.ports import free_ports, is_listening
from nodetide.local.provision.tools import Tools
from nodetide.model.records import rows
from tests.support.clusters import PROJECT, pool
from tests.support.stack import RunningStack, eventually

FILES, PROGRAMS = PROJECT / "examples/monitoring", Tools.in_environment().prometheus.root / "usr/bin"
ACCOUNT = 'a"b\\c} 1'


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """Each alert has its cause here."""
    folder, (port,), yaml = tmp_path_factory.mktemp("prometheus"), free_ports(1), YAML()
    with RunningStack(folder, "--boot", "instant") as stack, requests.Session() as session:
        pools = {"cpu": pool(sizes=[{"name": "Standard_D4s_v5", "price": 0.25}], min=2)}
        budgets = [{"account": ACCOUNT, "amount": 0, "per": "day"}]
        stack.apply("lab", scheduler="gridengine", pools=pools, general={"budgets": budgets})
        stack.apply("damaged")
        eventually(lambda: list(stack.states("lab").values()) == ["ready"] * 2)
        store = TableStore(
            Endpoint(connection_string=stack.json("local", "env")["storage_connection_string"]), rows.RECORDS_TABLE
        )
        store.commit(
            "damaged", [rows.Row(rows.CLUSTER, "{", etag=store.read("damaged", [rows.CLUSTER])[rows.CLUSTER].etag)]
        )

        config = yaml.load(FILES / "prometheus.yml")
        targets = [urlsplit(stack.profile["api_url"]).netloc, f"127.0.0.1:{port}"]
        local = {
            "scheme": "http",
            "scrape_interval": "2s",
            "scrape_timeout": "2s",
            "static_configs": [{"targets": targets}],
        }
        config["scrape_configs"][0].update(local)
        yaml.dump(config, folder / "prometheus.yml")
        shutil.copy(FILES / "nodetide-rules.yml", folder)
        (folder / "nodetide-token").write_text(stack.run("metrics-token").stdout)
        options = [f"--config.file={folder}/prometheus.yml", f"--web.listen-address=127.0.0.1:{port}"]
        with (folder / "log").open("wb") as log:
            server = subprocess.Popen(
                [PROGRAMS / "prometheus", *options, f"--storage.tsdb.path={folder}/data"], stderr=log
            )
        session.trust_env = False

        def get(route, **params):
            answer = session.get(f"http://127.0.0.1:{port}/api/v1/{route}", params=params, timeout=60)
            return answer.json()["data"] if answer.status_code != 503 else {"result": []}

        try:
            eventually(lambda: is_listening(port) and get("query", query="nodetide_nodes > 0")["result"])
            yield get, stack
        finally:
            server.terminate()
            server.wait(60)


def test_every_query_of_the_dashboard_and_the_rules_returns_data(ask):
    get, dashboard = ask[0], json.loads((FILES / "nodetide-dashboard.json").read_text())
    of_panels = [
        target["expr"].replace("$cluster", ".*") for panel in dashboard["panels"] for target in panel["targets"]
    ]
    of_rules = [rule["query"] for group in get("rules")["groups"] for rule in group["rules"]]
    variable = re.fullmatch(r"label_values\((\w+), cluster\)", dashboard["templating"]["list"][1]["query"])[1]
    assert (len(of_panels), len(of_rules)) == (13, 5)
    for query in (*of_panels, *of_rules, variable):
        eventually(lambda query=query: get("query", query=query)["result"])


def test_the_figures_are_right_and_a_name_stays_a_label(ask):
    get, stack = ask

    def found(query):
        return [(each["metric"], float(each["value"][1])) for each in get("query", query=query)["result"]]

    eventually(lambda: found("sum by (currency) (nodetide_cost_per_hour)") == [({"currency": "USD"}, 0.5)])
    assert found("sum by (account) (nodetide_budget_amount)") == [({"account": ACCOUNT}, 0)]
    text = stack.api("GET", "/metrics").content
    checked = subprocess.run([PROGRAMS / "promtool", "check", "metrics"], input=text, capture_output=True)
    assert (checked.returncode, checked.stderr) == (0, b"")
