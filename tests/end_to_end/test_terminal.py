"""An admin at a terminal, on the real stack. Each test has a cluster of its own."""

import csv
import io
import json
import os
import pty
import subprocess
import time

import pytest

from nodetide.local.issuer import LocalIssuer
from tests.support.receiver import receiver
from tests.support.stack import NODETIDE, RunningStack, eventually, write_cluster

PRICED = [{"name": "Standard_D4s_v5", "price": 0.25}]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with RunningStack(tmp_path_factory.mktemp("stack"), "--boot", "instant") as running:
        yield running


def on_a_terminal(stack, *arguments, until=None, **variables):
    ours, theirs = pty.openpty()
    environment = {name: value for name, value in stack.environment.items() if name != "NO_COLOR"}
    environment |= {"TERM": "xterm", "COLUMNS": "100"} | variables
    with subprocess.Popen(
        [NODETIDE, *arguments], env=environment, stdin=theirs, stdout=theirs, stderr=theirs
    ) as process:
        os.close(theirs)
        screen = b""
        try:
            while not (until and until(screen.decode(errors="replace"))):
                screen += os.read(ours, 65536)
        except OSError:
            pass
        process.terminate()
    os.close(ours)
    return screen.decode()


def token_for(stack, name, *roles):
    issuer = LocalIssuer(stack.home / "local", stack.profile["prices_url"].replace("/api/retail/prices", "/issuer"))
    return issuer.token(name, roles, 600)


def test_status_puts_problems_first_and_outside_text_stays_text_there_and_in_csv(stack):
    stack.apply("a", sizes=PRICED)
    assert "3 ready" in on_a_terminal(stack, "up", "a", "cpu", "--count", "3", "--wait")
    reason = "=cmd|'x'!A1\n[red]\x1b[2J,\"b"
    stack.post("a", "node-health", busy="a-cpu-[1-3]", unhealthy="a-cpu-3", reason=reason)
    eventually(lambda: stack.states("a")["a-cpu-3"] == "draining")

    piped = stack.run("status", "a").stdout
    lines = [" ".join(line.split()) for line in piped.splitlines()]
    assert lines[:2] == ["a: 1 problem", r"""ReportedUnhealthy: a-cpu-3: =cmd|'x'!A1 [red]\x1b[2J,"b"""]
    assert {"2 busy a-cpu-[1-2]", "1 draining a-cpu-3", "Cost per hour: 0.75 USD."} <= set(lines)
    assert len(stack.run("nodes", "a").stdout.splitlines()) == 4
    assert "\x1b" not in piped + on_a_terminal(stack, "status", "a", NO_COLOR="1")
    assert "\x1b[31m" in on_a_terminal(stack, "status", "a")

    (row,) = csv.DictReader(io.StringIO(stack.run("history", "a", "--failed", "--csv").stdout))
    assert (row["node"], row["message"]) == ("a-cpu-3", r"""'=cmd|'x'!A1 [red]\x1b[2J,"b""")
    (row,) = csv.DictReader(io.StringIO(stack.run("cost", "a", "--since", "2h", "--by", "pool", "--csv").stdout))
    assert 0 < float(row["total_cost"]) == pytest.approx(float(row["total_node_hours"]) * 0.25, abs=1e-5)
    assert "how long ago" in stack.run("cost", "--since", "1/2/27", expect=2).stderr


def test_watch_follows_a_pause(stack):
    stack.apply("b")
    paused = []

    def sees_the_pause(screen):
        if "can start 10 more" in screen and not paused:
            paused.append(stack.run("cluster", "pause", "b", "--note", "Until Monday."))
        return "Monday" in screen

    assert "ClusterPaused" in on_a_terminal(stack, "watch", "b", "--interval", "0.3", until=sees_the_pause)
    assert "cluster resume b" in stack.run("up", "b", "cpu", expect=1).stderr


def test_the_shell_completes_clusters(stack):
    stack.apply("completed")
    words = {"_NODETIDE_COMPLETE": "complete_bash", "COMP_WORDS": "nodetide cluster pause compl", "COMP_CWORD": "3"}
    assert stack.run(**words).stdout == "completed\n"


def test_another_admin_is_shown_what_they_would_undo_and_a_viewer_is_told_what_they_lack(stack):
    stack.apply("c", max=7)
    file = write_cluster(stack.folder / "theirs.yaml", name="c", max=8)
    other, viewer = ({"NODETIDE_TOKEN": token_for(stack, "admin-b", role)} for role in ("admin:c", "viewer"))
    asked = stack.run("cluster", "apply", file, expect=2, **other).stderr
    assert ("pools.cpu.max: 7 -> 8" in asked, "local-admin applied" in asked) == (True, True)
    assert "needs the role admin for cluster c" in stack.run("cluster", "apply", file, expect=1, **viewer).stderr
    stack.run("cluster", "apply", file, "--yes", **other)
    assert [each["who"] for each in stack.json("audit", "c")] == ["local-admin", "admin-b"]


def test_the_command_signs_in_through_azure_identity_in_both_ways(stack, tmp_path):
    profile = {key: value for key, value in stack.profile.items() if key != "admin_token"}
    scope, expires_on = "api://nodetide/.default", int(time.time()) + 600
    home = {"NODETIDE_HOME": str(tmp_path), "PATH": str(tmp_path)}
    (tmp_path / "profile.json").write_text(json.dumps(profile | {"sign_in": {"scope": scope}}))
    assert "az login" in stack.run("whoami", expect=1, **home).stderr

    answer = {"accessToken": token_for(stack, "viewer-c", "viewer"), "expires_on": expires_on, "tokenType": "Bearer"}
    (tmp_path / "az").write_text(f"#!/bin/sh\necho \"$@\" >{tmp_path}/asked\necho '{json.dumps(answer)}'\n")
    (tmp_path / "az").chmod(0o755)
    assert stack.run("whoami", **home).stdout == "viewer-c: viewer\n"
    assert "--resource api://nodetide" in (tmp_path / "asked").read_text()

    # App Service's way of reaching an identity. The metadata address is asked only without these two variables.
    answer = {"access_token": token_for(stack, "a-robot", "operator:c"), "expires_on": str(expires_on)}
    (tmp_path / "profile.json").write_text(
        json.dumps(profile | {"sign_in": {"scope": scope, "way": "managed-identity"}})
    )
    with receiver(lambda call: (200, answer)) as identity:
        signed_in = stack.run("whoami", IDENTITY_ENDPOINT=identity.url, IDENTITY_HEADER="h", NO_PROXY="*", **home)
    assert signed_in.stdout == "a-robot: operator:c\n"


def test_a_head_that_is_no_admin_is_handed_the_rotated_key(stack, tmp_path):
    stack.apply("d")
    profile = {key: value for key, value in stack.profile.items() if key != "admin_token"}
    (tmp_path / "profile.json").write_text(json.dumps(profile))
    head, old = {"NODETIDE_HOME": str(tmp_path)}, stack.run("cluster", "key", "d").stdout
    stack.run("head", "key", "d", "-", stdin=old, **head)
    stack.run("cluster", "rotate-key", "d", "--overlap", "0s")
    event = '{"type": "nodetide.scale-up", "data": {"nodes": "d-cpu-1"}}'
    assert "no longer counts" in stack.run("post", "d", "-", stdin=event, **head).stderr
    assert "Nothing was changed" in stack.run("head", "key", "d", "-", stdin=old, expect=2, **head).stderr
    stack.run("head", "key", "d", "-", stdin=stack.run("cluster", "key", "d").stdout, **head)
    eventually(lambda: stack.states("d") == {"d-cpu-1": "ready"})


def test_prices_are_filled_in_from_the_paged_list_and_one_that_is_missing_stays_unknown(stack):
    file = stack.folder / "prices.yaml"
    sizes = ["Standard_D4s_v5", {"name": "Standard_F8s_v2", "price": 9}, "Standard_Z9"]
    write_cluster(file, name="e", sizes=sizes, limits={"max_hourly_cost": 50})
    file.write_text("# Größen\n" + file.read_text(), "utf-16", newline="\r\n")
    found = stack.json("prices", str(file), expect=1)
    assert [(each["price"], each["spot_price"]) for each in found] == [(0.192, 0.0384), (9, 0.0768), (None, None)]
    text = file.read_bytes().decode("utf-16")
    assert (text.startswith("# Größen\r\n"), "price: 0.192, spot_price: 0.0384}\r\n" in text) == (True, True)
    assert (
        stack.json("prices", str(file), "--refresh", "--currency", "eur", "--dry-run", expect=1)[1]["price"] == 0.3456
    )
    assert "currency" in stack.run("prices", str(file), "--currency", "XYZ", expect=2).stderr
    assert file.read_bytes().decode("utf-16") == text
