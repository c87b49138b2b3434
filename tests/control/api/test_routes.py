import json

import pytest

from nodetide.control.api.app import openapi_document
from nodetide.model.errors import OperationFailed
from tests.support import clusters

UP = {"id": "x", "pool": "cpu", "count": 1}


def test_the_published_document_is_the_served_one(api):
    published = json.loads((clusters.PROJECT / "docs/openapi.json").read_text())
    assert api.get("/openapi.json", None) == openapi_document() == published


@pytest.mark.parametrize("path", ["/docs", "/redoc", "/openapi.json", "/dashboard/..%2Fplane.py"])
def test_the_framework_opens_no_page_of_its_own(api, path):
    assert api.client.get(f"http://127.0.0.1{path}").status_code == 404


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "detail"),
    [
        ("GET", "other/nodes", None, 404, "Unknown cluster 'other'"),
        ("GET", "lab' or 'a' eq 'a/history", None, 404, "Unknown cluster"),
        ("GET", "lab/requests?id=a/b", None, 404, "no such request"),
        ("GET", "lab/nodes?state=happy", None, 422, "state"),
        ("GET", "lab/cost?since=2027-01-02T00:00Z&until=2027-01-01T00:00Z", None, 400, "begins after it ends"),
        ("GET", "lab/cost?since=2021-01-01T00:00Z", None, 400, "at most 366 days"),
        ("GET", "lab/usage?until=0001-01-01T00:00Z", None, 400, "between the years"),
        ("PUT", "other", clusters.document(), 400, "is for cluster lab"),
        ("PUT", "lab", clusters.document(max=-1), 422, "pools.cpu.max"),
        ("PUT", "lab", clusters.document(scheduler="slurm"), 409, "cannot change while"),
        ("PATCH", "lab", None, 405, "Method Not Allowed"),
        ("POST", "lab/up", UP | {"pool": "cpus"}, 400, "Did you mean cpu?"),
        ("POST", "lab/up", UP | {"count": 0}, 422, "count"),
        ("POST", "lab/down", {"nodes": "n[1-999999999]"}, 422, "100,000 hosts"),
        ("POST", "lab/down", {"nodes": "n" * 2**20}, 413, "larger than 1 MiB"),
        ("POST", "lab/replace", {"nodes": "lab-cpu-[2-3]"}, 409, "lab-cpu-3: no ready machine"),
        ("POST", "lab/cancel", {"id": "event-1"}, 409, "has ended already"),
        ("POST", "lab/rotate-key", {"overlapp": "0s"}, 422, "overlapp"),
        ("POST", "lab/rotate-key?overlap=0s", None, 400, "in the body"),
        ("POST", "lab/pools/gpu/reset", None, 404, "no pool 'gpu'"),
    ],
)
def test_an_error_is_a_problem_document_that_names_the_cause(api, method, path, body, status, detail):
    answer = api.call(method, f"/clusters/{path}", headers={"If-Match": "*"}, json=body)
    assert (answer.status_code, answer.headers["content-type"]) == (status, "application/problem+json")
    assert detail in answer.json()["detail"]


def test_a_body_of_no_stated_length_meets_the_same_limit(api):
    assert api.call("POST", "/clusters/lab/down", content=iter([b" " * 2**20, b"{}"])).status_code == 413


def test_up_sent_twice_with_one_id_is_one_request(api):
    for _ in range(2):
        api.call("POST", "/clusters/lab/up", json=UP)
    api.world.wait(5)
    assert len(api.world.vms()) == 3


def test_a_change_sent_again_under_its_key_gets_its_first_answer_for_a_day(api):
    def rotate(token="admin", **body):
        return api.call("POST", "/clusters/lab/rotate-key", token, {"Idempotency-Key": "k' or '1"}, json=body)

    assert rotate(overlap="soon").status_code == 422
    first, again = rotate(), rotate()
    assert (first.json()["key_number"], again.json(), again.headers["Idempotent-Replayed"]) == (1, first.json(), "true")
    assert "used for another change" in rotate(overlap="2h").json()["detail"]
    assert rotate(api.token("admin", name="admin-b")).json()["key_number"] == 2
    api.world.stall(86400)
    assert rotate().json()["key_number"] == 3
    api.world.stall(86400)
    api.world.wait(3660, step=60)
    assert api.world.context.history.keys("_deployment", "receipt|") == []


def test_a_change_that_is_under_way_is_not_begun_again(api):
    answers = []

    def rotate():
        answers.append(api.call("POST", "/clusters/lab/rotate-key", headers={"Idempotency-Key": "k"}).status_code)

    api.world.interrupt("store.commit", rotate)
    rotate()
    assert (answers, api.get("/clusters/lab/identity")["key_number"]) == ([409, 200], 1)


def test_two_admins_cannot_overwrite_each_other_unseen(api):
    def apply(name, most, **headers):
        document = clusters.document(max=most)
        return api.call("PUT", "/clusters/lab", api.token("admin", name=name), headers, json=document)

    seen = {"If-Match": api.call("GET", "/clusters/lab").headers["ETag"]}
    # The other's change lands between this one's read and its write.
    api.world.interrupt("store.commit", lambda: apply("admin-a", 7, **seen))
    lost = apply("admin-b", 8, **seen)
    assert (lost.status_code, "by admin-a" in lost.json()["detail"]) == (412, True)
    assert api.call("DELETE", "/clusters/lab", headers=seen).status_code == 412
    assert [apply("admin-b", 8).status_code, apply("admin-b", 8, **{"If-None-Match": "*"}).status_code] == [428, 412]

    plan = api.call(
        "POST", "/clusters/lab/plan", api.token("admin", name="admin-b"), json=clusters.document(max=8)
    ).json()
    assert (plan["changes"], plan["overwrites"]["name"]) == (
        [{"path": "pools.cpu.max", "before": 7, "after": 8}],
        "admin-a",
    )
    assert [apply("admin-b", 8, **{"If-Match": plan["etag"]}).status_code, apply("admin-b", 9).status_code] == [
        200,
        200,
    ]


def test_a_program_with_the_shared_token_applies_without_a_condition_as_it_always_could(api):
    api.call("PUT", "/clusters/lab", headers={"If-Match": "*"}, json=clusters.document(max=7))
    assert api.call("PUT", "/clusters/lab", api.world.context.admin_token, json=clusters.document()).status_code == 200


@pytest.mark.parametrize("listed", ["clusters/lab/nodes", "clusters/lab/requests", "clusters/lab/history", "audit"])
def test_pages_add_up_to_the_whole_list(api, listed):
    for number in range(8):
        api.call("POST", "/clusters/lab/up", json=UP | {"id": f"a&b={number}"})
    api.world.wait(5)
    found, url = [], f"/{listed}?limit=3"
    while url:
        answer = api.call("GET", url)
        found.append(answer.json())
        url = answer.links.get("next", {}).get("url")
    assert ({len(page) for page in found[:-1]}, [each for page in found for each in page]) == (
        {3},
        api.get(f"/{listed}"),
    )


def test_lists_filter(api):
    api.world.keep("lab-cpu-2", "1h")
    api.call("POST", "/clusters/lab/up", json=UP)

    def names(listed, key, **filters):
        return [each[key] for each in api.get(f"/clusters/lab/{listed}", **filters)]

    assert names("nodes", "name", state="kept") == names("history", "node", nodes="lab-cpu-[2,9]") == ["lab-cpu-2"]
    assert names("nodes", "name", nodes="lab-cpu-1,x-1", pool="cpu") == ["lab-cpu-1"]
    assert names("nodes", "name", pool="cpu' or 'a' eq 'a") == names("history", "node", failed=True) == []
    assert names("requests", "id", state="running") == names("requests", "id", origin="admin") == ["x"]


@pytest.mark.parametrize(
    ("kind", "body", "words"), [("text/plain", "{}", "Content-Type"), ("application/json", "{x", "not JSON")]
)
def test_a_body_that_is_not_json_or_not_called_so_is_told_that(api, kind, body, words):
    assert (
        words in api.call("POST", "/clusters/lab/down", headers={"Content-Type": kind}, content=body).json()["detail"]
    )


def test_a_change_whose_idempotency_record_is_lost_is_answered_and_never_made_again(api):
    def fail():
        raise OperationFailed("The table is away.")

    # After the audit's entry, and the claim on the key.
    api.world.interrupt("history.commit", fail, skip=2)
    statuses = []
    for _ in range(2):
        statuses.append(api.call("POST", "/clusters/lab/rotate-key", headers={"Idempotency-Key": "k"}).status_code)
        api.world.stall(400)
    assert (statuses, api.get("/clusters/lab/identity")["key_number"]) == ([200, 409], 1)
