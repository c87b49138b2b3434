"""Who may do what. The tokens are real ones, checked against an issuer on loopback."""

import jwt
import pytest

from nodetide.control.api.app import openapi_document
from nodetide.local.issuer import LocalIssuer
from nodetide.model.keys import head_token
from nodetide.node.cloud_init import plan_in
from tests.support import clusters
from tests.support.api import Api

FOR_ADMINS = {"plan_cluster", "apply_cluster", "delete_cluster", "head_identity", "rotate_key", "delete_orphans"}
FOR_ADMINS |= {"delete_dead_letters", "test_alert", "show_origin", "list_rows", "restore_rows", "restore_cluster"}
FOR_ADMINS |= {"show_metrics_token", "rotate_metrics_token"}
FOR_ADMINS_OF_ALL = ("/alerts/test", "/backup", "/restore", "/clusters/lab/restore", "/metrics/")


def routes(api):
    """Each with the least role that it should take, worked out apart from the code's own marks."""
    names = {"cluster": "lab", "pool": "cpu", "node": "lab-cpu-1", "vm": api.world.vms("lab-cpu-1")[0].name}
    names["scale_set"] = "lab-0123456789ab"
    for path, methods in openapi_document()["paths"].items():
        for method, operation in methods.items() if path not in ("/health", "/health/probes") else []:
            role = "viewer" if method == "get" or path == "/tickets" else "operator"
            role = "admin" if operation["operationId"] in FOR_ADMINS else role
            yield method, path.format(**names), None if path.startswith(("/agents", "/heads", "/sessions")) else role


def test_every_route_turns_away_every_wrong_credential(api, tmp_path):
    world = api.world
    own, other = (world.vms(node)[0] for node in ("lab-cpu-1", "lab-cpu-2"))
    claims = jwt.decode(api.token("admin"), options={"verify_signature": False})
    strangers = {
        "none": None,
        "rubbish": "a.b.c",
        "expired": api.token("admin", seconds=-60),
        "not yet valid": api.token("admin", nbf=claims["exp"] - 1),
        "another audience": api.token("admin", aud="another-app"),
        "another issuer": api.token("admin", iss="https://login.invalid/tenant/v2.0"),
        "another key": LocalIssuer(tmp_path, api.issuer.url).token("admin-a", ["admin"], 600),
        "unsigned": jwt.encode(claims, None, "none", {"kid": "local"}),
        "signed with the public key": jwt.encode(claims, api.issuer.keys()["keys"][0]["n"], "HS256", {"kid": "local"}),
        "the cluster's key": world.key,
        "another agent's credential": f"own-{other.name}",
        "another agent's token": plan_in(other.custom_data)["token"],
    }
    of_their_own = {
        "/agents": [f"own-{own.name}", plan_in(own.custom_data)["token"]],
        "/heads": [head_token(world.key)],
        "/sessions": [api.call("POST", "/tickets").json()["token"]],
        None: [api.token("admin"), world.context.admin_token],
    }
    before, walked = world.stored(), list(routes(api))
    assert len(walked) > 40
    for method, path, role in walked:
        is_own = {start: path.startswith(start) if start else role is not None for start in of_their_own}
        misplaced = [token for start, tokens in of_their_own.items() if not is_own[start] for token in tokens]
        for label, token in [*strangers.items(), *enumerate(misplaced)]:
            assert api.call(method, path, token, json={}).status_code == 401, (method, path, label)
    assert world.stored() == before


def test_every_route_needs_its_role_and_for_its_own_cluster(api):
    below = {
        "viewer": ["owner", "viewer:"],
        "operator": ["viewer", "viewer:lab"],
        "admin": ["operator", "operator:lab"],
    }
    before, walked = api.world.stored(), [route for route in routes(api) if route[2]]
    for method, path, role in walked:
        too_little = [[], below[role], *[["admin:lab"]] * path.startswith(FOR_ADMINS_OF_ALL)] + [
            ["admin:other", "admin:lab-2", *below[role]]
        ] * ("/lab" in path)
        for roles in too_little:
            assert api.call(method, path, api.token(*roles), json={"rows": []}).status_code == 403, (
                method,
                path,
                roles,
            )
    assert api.world.stored() == before
    for method, path, role in walked:
        enough = api.token(role if path.startswith(FOR_ADMINS_OF_ALL) else f"{role}:lab")
        assert api.call(method, path, enough, json={}).status_code not in (401, 403, 500), (method, path)


def test_a_caller_limited_to_another_cluster_sees_nothing_of_this_one(api):
    api.call("POST", "/clusters/lab/pause")
    queue, message = api.world.message("failure", nodes="lab-cpu-1", reason="x")
    api.world.deliver((queue, message + b"x"))
    api.world.wait(70, step=10)
    (letter,), outsider = api.get("/dead-letters"), api.token("admin:other", name="admin-b")
    for path in ("/clusters", "/dead-letters", "/audit", "/cost"):
        assert ("lab" in str(api.get(path)), "lab" in str(api.get(path, outsider))) == (True, False), path
    for path in ("/dead-letters/replay", "/dead-letters/delete", "/alerts/test"):
        assert api.call("POST", path, outsider, json={"names": [letter["id"]]}).status_code == 403


def test_a_stranger_cannot_tell_which_clusters_exist(api):
    for path, token in (("/agents/{}/lab-cpu-1/vm/enrol", "x"), ("/clusters/{}/resume", api.token("admin:third"))):
        first, second = (api.call("POST", path.format(name), token).text.replace(name, "") for name in ("lab", "zzz"))
        assert first == second


def test_an_issuer_that_is_away_is_no_wrong_token(api, tmp_path):
    away = Api(api.world, LocalIssuer(tmp_path, "http://127.0.0.1:1"))
    assert [away.call("GET", "/me", token).status_code for token in ("admin", "x")] == [503, 401]


def test_a_ticket_works_once_and_gives_the_page_at_most_an_operators_rights_for_eight_hours(api):
    ticket, late = (api.call("POST", "/tickets", api.token("admin:lab", "viewer")).json()["token"] for _ in range(2))
    session = api.call("POST", "/sessions", ticket).json()["token"]
    assert api.get("/me", session)["roles"] == ["operator:lab", "viewer"]
    assert [api.call("POST", "/sessions", ticket).status_code, api.call("POST", "/tickets", session).status_code] == [
        401,
        403,
    ]
    api.world.stall(121)
    assert api.call("POST", "/sessions", late).status_code == 401
    api.world.stall(8 * 3600)
    assert api.call("GET", "/me", session).status_code == 401


def test_every_change_is_in_the_audit_log_with_who_what_and_when(api):
    operator = api.token("operator:lab", name="operator-b")
    calls = [
        ("PUT", "/clusters/lab", "admin", clusters.document(max=5, idle_timeout="1d")),
        ("POST", "/clusters/lab/down", operator, {"nodes": "lab-cpu-2"}),
        ("POST", "/clusters/lab/down", operator, {"nodes": "nowhere-1"}),
        ("POST", "/clusters/lab/rotate-key", operator, {}),
    ]
    api.call("PUT", "/clusters/lab", json=clusters.document(idle_timeout="1d"))
    for method, path, token, body in calls:
        api.world.stall(1)
        api.call(method, path, token, {"If-Match": "*"}, json=body)
    trail = api.get("/audit")[1:]
    assert [(each["who"], each["action"], each["detail"], each["status"]) for each in trail] == [
        ("admin-a", "apply", "revision 2: pools.cpu.max", 200),
        ("operator-b", "down", '{"nodes":"lab-cpu-2"}', 200),
        ("operator-b", "down", '{"nodes":"nowhere-1"}', 400),
        ("operator-b", "rotate key", "{}", 403),
    ]
    assert api.get("/audit", since=trail[2]["time"], who="operator-b", action="down") == [trail[2]]

    harmless = "/plan", "/tickets", "/poll-queues"
    changing = [(m, p) for m, p, role in routes(api) if role and m != "get" and not p.endswith(harmless)]
    for method, path in changing:
        api.call(method, path, json={})
    assert len(api.get("/audit")) == 5 + len(changing)


def test_a_change_that_cannot_be_put_in_the_audit_log_is_not_made(api):
    api.world.interrupt("history.commit", lambda: 1 / 0)
    answer = api.call("POST", "/clusters/lab/pause")
    assert (answer.status_code, answer.json()["status"], api.world.status().paused) == (500, 500, False)


def test_the_audit_log_shows_force_behind_a_long_list_and_the_cluster_of_a_dead_letter(api):
    api.call("POST", "/clusters/lab/down", json={"nodes": ",".join(["lab-cpu-1"] * 300), "force": True})
    queue, message = api.world.message("failure", nodes="lab-cpu-1", reason="x")
    api.world.deliver((queue, message + b"x"))
    operator = api.token("operator:lab")
    (letter,) = api.get("/dead-letters", operator)
    api.call("POST", "/dead-letters/replay", operator, json={"names": [letter["id"]]})
    down, replay = api.get("/audit", operator, cluster="lab")
    assert (down["detail"][:14], replay["action"], letter["body"]) == ('{"force":true,', "replay dead letters", "")


@pytest.mark.parametrize(
    "text", ["AZURE_CLIENT_SECRET=X1", 'DB_PASSWORD="a X1"', "https://u:X1@h/", "a?sig=X1&b", "token='X1'"]
)
def test_a_secret_in_an_admins_or_a_heads_text_is_not_kept(api, text):
    api.call("POST", "/clusters/lab/pause", json={"note": text})
    api.world.post("failure", nodes="lab-cpu-1", reason=text)
    assert "X1" not in str([api.world.stored(), api.get("/audit")])


def test_a_metrics_token_opens_only_the_metrics_of_its_own_scope_until_it_is_rotated(api):
    def token(**scope):
        return api.get("/metrics/token", **scope)["token"]

    def seen(bearer):
        answer = api.call("GET", "/metrics", bearer)
        return [name for name in ("lab", "other") if f'cluster="{name}"' in answer.text] if answer.is_success else None

    api.world.apply(name="other")
    api.world.wait(2)
    of_all, of_lab = token(), token(cluster="lab")
    api.world.store.rows_read.clear()
    assert [seen(each) for each in (of_all, of_lab, api.token("viewer:other"))] == [
        ["lab", "other"],
        ["lab"],
        ["other"],
    ]
    assert api.world.store.rows_read["node"] == 0
    assert seen(of_lab.replace(".lab.", "..")) is None
    for method, path, _ in (route for route in routes(api) if route[2] and route[1] != "/metrics"):
        assert api.call(method, path, of_all, json={}).status_code == 401, path
    api.call("POST", "/metrics/rotate-token", params={"cluster": "lab"}, headers={"Idempotency-Key": "1"})
    assert [seen(each) for each in (of_all, of_lab, token(cluster="lab"))] == [["lab", "other"], None, ["lab"]]
    assert token(cluster="lab").rpartition(".")[2] not in str(api.world.history.partitions)
