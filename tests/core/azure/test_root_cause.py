"""Azure's errors in the forms that its tools print and people paste."""

import html
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from nodetide.cli.app import build_app
from nodetide.cli.nodes.explain import MAX_BYTES
from nodetide.core.azure.errors import azure_reason, reach_of
from nodetide.core.azure.root_cause import root_cause
from nodetide.model.errors import BadInput

SAID = 'Script "prep" ended with 3.\n[stderr]\nC:\\new {disk} is 満杯'
INNER = {"code": "VMExtensionProvisioningError", "message": SAID}


def wrapped(error, code="Conflict", **options):
    failure = {"code": "ResourceDeploymentFailure", "message": "It failed.", "details": [error]}
    inside = {"code": code, "message": json.dumps({"status": "Failed", "error": failure}, **options)}
    return {"code": "DeploymentFailed", "message": "Fehler bei der Bereitstellung.", "details": [inside]}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"error": INNER}),
        json.dumps({"error": dict(reversed(INNER.items()))}, indent=2, ensure_ascii=False),
        json.dumps(wrapped(INNER, indent=2)),
        json.dumps(wrapped(wrapped(INNER), "InternalServerError")),
        json.dumps(json.dumps(wrapped(INNER))),
        repr(wrapped(INNER)["details"][0] | {"message": "", "details": [INNER]}),
        html.escape(json.dumps(wrapped(INNER))),
        f"09:00:01 INFO {{step}} begins\n09:00:02 \x1b[31mERROR: {json.dumps(wrapped(INNER))}\x1b[0m\n09:00:03 done",
        json.dumps(wrapped(INNER))[:-6],
    ],
)
def test_the_innermost_error_comes_out_whole(text):
    reason = root_cause(text)
    assert (reason.code, reason.kind, reason.message) == (INNER["code"], "boot", SAID)


def test_json_inside_json_that_lost_the_escapes_of_its_quotes():
    text = json.dumps(wrapped(INNER | {"message": "one\ntwo"}, indent=2)).replace('\\"', '"')
    assert root_cause(text).message == "one\ntwo"


@pytest.mark.parametrize(
    "text",
    [
        "Traceback:\n  if code == 'QuotaExceeded':\nHttpResponseError: (SkuNotAvailable) Not sold.\n",
        "ERROR: (InvalidTemplateDeployment) See inside.\nException Details:\t(SkuNotAvailable) Not sold.\n\tTarget: vm",
        "Code=InvalidTemplateDeployment; Message=See inside.\nError: Code=SkuNotAvailable; Message=Not sold.\nAt x:1",
        'StatusCode=409 -- Original Error: Code="SkuNotAvailable" Message="Not sold." Target="vm"',
        "unexpected status 409 (409 Conflict) with error: SkuNotAvailable: Not sold.",
        "ErrorCode: SkuNotAvailable\r\nErrorMessage: Not sold.\r\nStatusCode: 409",
        "<Error><Code>SkuNotAvailable</Code><Message>Not sold.</Message></Error>",
        '[{"code": "ProvisioningState/failed/SkuNotAvailable", "message": "Not sold."}, {"code": "PowerState/off"}]',
        "{\u201ccode\u201d: \u201cSkuNotAvailable\u201d, \u201cmessage\u201d: \u201cNot sold.\u201d}",
        'vm1,"{""code"":""SkuNotAvailable"",""message"":""Not sold.""}"',
        "error:\n  code: SkuNotAvailable\n  message: Not sold.\n",
        "Code: TooManyRequests\nMessage: Later.\n\nCode: SkuNotAvailable\nMessage: Not sold.",
        "Jan 4 head up[1]: launch failed, SkuNotAvailable: Not sold.\nJan 4 head sshd[2]: hello",
        "Code: SkuNotAvailable\rMessage: Not sold.\rTarget: vm",
        'INFO {"error": {"code": "ResourceNotFound", "message": "New."}}\nERROR (SkuNotAvailable) Not sold.',
        '{"code": "SkuNotAvailable", "message": "Not sold.", "innererror": {"code": "DeepDown", "message": "7"}}',
    ],
)  # fmt: skip
def test_each_tools_form(text):
    reason = root_cause(text)
    assert (reason.code, reason.kind, reason.message) == ("SkuNotAvailable", "capacity", "Not sold.")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "All 12 nodes are ready (NoProblem). Exit code: 0. Conflict of interest: none.",
        '{"status": "Succeeded", "error": null, "code": 200, "message": "fine"}',
        '{"statuses": [{"code": "ProvisioningState/succeeded", "message": "ok"}, {"code": "PowerState/running"}]}',
        '{"code": "Success", "message": "Created."}',
        '{"code": "NoError", "message": "Done."}',
        "All started, with no AllocationFailed today.",
        "Traceback (most recent call last):\nValueError: bad value",
    ],
)
def test_text_without_an_error_has_no_cause(text):
    assert root_cause(text) is None


def test_a_new_code_is_given_as_it_is_and_a_wrapper_alone_is_better_than_nothing():
    assert root_cause(json.dumps(wrapped({"code": "MoonIsFull", "message": "Howl."}))).code == "MoonIsFull"
    assert root_cause('{"code": "DeploymentFailed", "message": "See the operations."}').kind == "unknown"


def test_an_error_that_a_failed_script_printed_is_part_of_the_scripts_failure():
    said = 'curl: {"error": {"code": "BlobNotFound", "message": "No blob."}}'
    reason = root_cause(json.dumps(wrapped(INNER | {"message": said})))
    assert (reason.code, reason.message) == (INNER["code"], said)


@pytest.mark.parametrize("rest", [{}, {"message": None}, {"message": ""}])
def test_an_error_without_a_message_gets_none(rest):
    assert root_cause(json.dumps({"error": {"code": "AllocationFailed"} | rest})).message == ""


def test_a_long_message_keeps_its_end_and_loses_its_signatures():
    said = f"GET https://a/b?sv=1&sig=abc%2F&se=2 {'noise ' * 500} disk full"
    message = root_cause(json.dumps(INNER | {"message": said})).message
    assert (message[:35], message[-9:]) == ("GET https://a/b?sv=1&sig=...&se=2 n", "disk full")


@given(st.lists(st.sampled_from(['"code"', '"message"', "QuotaExceeded", "\\ud83d", *"{}:\"'\\\n(, u"])).map("".join))
def test_any_debris_gives_a_printable_reason_or_none(text):
    reason = root_cause(text)
    assert reason is None or json.loads(reason.model_dump_json())["code"] in text


@pytest.mark.parametrize(
    ("code", "message", "kind", "reach"),
    [
        ("ZonalAllocationFailed", "", "capacity", "size+zone"),
        ("OverconstrainedZonalAllocationRequest", "", "capacity", "size+zone+priority"),
        ("AllocationFailed", "", "capacity", "size"),
        ("OverconstrainedAllocationRequest", "", "capacity", "size"),
        ("SkuNotAvailable", "", "capacity", "size+priority"),
        ("OperationNotAllowed", "over the standardDSv5Family Cores quota", "quota", "family"),
        ("OperationNotAllowed", "承認済みの standardDSv5Familyコアを超えます", "quota", "family"),
        ("OperationNotAllowed", "über dem Kontingent für Kerne", "quota", "offering"),
        ("QuotaExceeded", "over the Total Regional Cores quota", "quota", "all regular"),
        ("OperationNotAllowed", "over the LowPriorityCores quota", "quota", "all spot"),
        ("OperationNotAllowed", "The VM is marked for deletion.", "unknown", None),
        ("OperationNotAllowed", "Too many requests were received.", "throttled", None),
        ("OSProvisioningTimedOut", "", "boot", None),
        ("AuthorizationFailed", "", "permission", "pool"),
        ("InvalidSomethingNew", "", "config", "offering"),
    ],
)
def test_kind_and_reach(code, message, kind, reach):
    reason = azure_reason(code, message)
    assert (reason.kind, reach_of(reason)) == (kind, reach)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "shift_jis"])
def test_explain_reads_a_file_however_it_was_saved(encoding):
    content = json.dumps(wrapped(INNER, ensure_ascii=False), ensure_ascii=False).encode(encoding)
    answer = json.loads(CliRunner().invoke(build_app("explain"), ["explain", "-", "--json"], input=content).stdout)
    assert (list(answer), answer["code"]) == (["code", "kind", "message", "advice"], INNER["code"])


@pytest.mark.parametrize(
    ("content", "cause"), [(b"hello", "no Azure error"), (b" " * (MAX_BYTES + 1), "4 MiB")], ids=["none", "huge"]
)
def test_explain_refuses_with_the_cause(content, cause):
    with pytest.raises(BadInput, match=cause):
        CliRunner().invoke(build_app("explain"), ["explain", "-"], input=content, catch_exceptions=False)
