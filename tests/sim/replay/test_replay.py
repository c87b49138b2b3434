"""Small logs, whose right answers can be worked out by hand. A node has 4 cores, and costs 0.36 an hour."""

import gzip
import html
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.model.errors import BadInput
from nodetide.sim.replay import traces
from nodetide.sim.replay.runs import Replay, Setting
from nodetide.sim.replay.shapes import cluster_for
from nodetide.sim.replay.traces import Job, read_trace
from tests.support import clusters
from tests.support.admin import Machine
from tests.support.depth import examples
from tests.support.stack import write_cluster

PRICED = [{"name": "Standard_D4s_v5", "price": 0.36}]
HEADER = "JobID|Submit|Elapsed|NCPUS|Timelimit|Partition\n"


def swf(*jobs):
    """Each is its submit time, run time and processors."""
    lines = (
        f"{n} {submit} -1 {run} {cores} -1 -1 -1 -1 -1 -1 1 1 -1 -1 -1 -1 -1\n"
        for n, (submit, run, cores) in enumerate(jobs)
    )
    return "; A comment\n" + "".join(lines)


@pytest.fixture
def replay(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(log, *options, name="log", expect=0, **cluster):
        Path(name).write_bytes(log if isinstance(log, bytes) else log.encode())
        file = write_cluster(tmp_path / "c.yaml", **{"sizes": PRICED, "idle_timeout": "300s"} | cluster)
        arguments = "replay", name, "--config", file, "--boot-time", "100s", *options
        return Machine(home).run(*arguments, expect=expect).stderr if expect else Machine(home).json(*arguments)

    return run


def node_seconds(run):
    return round(run["billed_core_hours"] * 900)


def test_a_job_is_billed_with_its_boot_and_the_idle_time_after_it(replay):
    found = replay(swf((50, 3200, 6)))
    assert (found["jobs"], found["skipped"], found["busy_core_hours"], found["mean_wait_s"]) == (1, 0, 5.3333, 100)
    assert (found["billed_core_hours"], found["cost"], found["utilisation"]) == (8, 0.72, 0.6667)
    assert [(node_seconds(each), each["mean_wait_s"]) for each in found["bounds"]] == [(6400, 0), (4800, 0)]


def test_timeouts_are_compared_in_json_and_a_chart(replay):
    log = swf((0, 100, 4), (500, 100, 4))
    runs = replay(log, "--idle-timeout", "299s,300s", "--idle-timeout", "1h", name="<b>.swf")["runs"]
    assert [(r["idle_timeout_s"], r["vm_starts"], r["mean_wait_s"], node_seconds(r)) for r in runs] == [
        (299, 2, 100, 998),
        (300, 1, 50, 900),
        (3600, 1, 50, 4200),
    ]
    page = Path("replay.html").read_text()
    assert ("&lt;b&gt;.swf" in page, "<b>" in page, page.count("<tr")) == (True, False, 25)
    assert 'idle 1h</th><td><div style="width: 100.0%"></div></td><td>0.42' in page
    assert "c.yaml exists, and is no chart" in replay(log, "--html", "c.yaml", expect=2)


def test_a_short_job_is_backfilled_and_a_long_one_may_not_delay_the_first_in_the_queue(replay):
    log = swf((0, 1000, 4), (200, 100, 8), (210, 5000, 4), (220, 50, 4))
    found = replay(log, max=2, idle_timeout="1d")
    assert (found["mean_wait_s"], found["p95_wait_s"]) == ((100 + 900 + 990 + 100) / 4, 990)


def test_the_minimum_stays_up_and_saves_the_second_boot(replay):
    found = replay(swf((0, 100, 1), (10_000, 100, 1)), min=1)
    assert (found["mean_wait_s"], node_seconds(found)) == (50, 10_100)


def test_a_minimum_above_the_need_is_billed_alike_with_every_timeout_and_when_always_on(replay):
    found = replay(swf((0, 900, 1)), "--idle-timeout", "1m,2h", min=3)
    assert [node_seconds(run) for run in (*found["runs"], found["bounds"][0])] == [3000, 3000, 2700]


def test_a_partition_finds_its_pool_in_any_case_and_one_without_a_pool_is_named(replay):
    log = HEADER + "1|0|00:01:00|1||B\n2|0|00:01:00|1||batch\n3|0|INVALID|1||b\n4|Unknown|00:01:00|1||b\n"
    replay(log, "--html", "chart.html", pools={name: clusters.pool() for name in "ab"})
    page = html.unescape(Path("chart.html").read_text())
    for words in ("Pool a: 1 job on", "Pool b: 1 job on", "named like 'batch'.", "processors: 1.", "submit time: 1."):
        assert words in page


def test_pools_share_the_clusters_limit(replay):
    log = HEADER + "1|2027-01-04T09:00:00|00:01:40|8|10:00|a\n2|2027-01-04T09:00:00|00:01:40|4|UNLIMITED|b\n"
    pools = {name: clusters.pool(idle_timeout="300s") for name in "ab"}
    found = replay(log, pools=pools, limits={"max_cores": 8})
    assert (found["p95_wait_s"], found["cost"]) == (600, None)
    assert [bound["p95_wait_s"] for bound in found["bounds"]] == [100, 100]


def test_what_cannot_run_is_counted(replay):
    found = replay(swf((0, 0, 4), (0, -1, 4), (0, 10, -1), (0, 10, 41), (0, 10, 40)))
    assert (found["jobs"], found["skipped"]) == (1, 4)
    assert "fit no pool: 1" in replay(swf((0, 10, 41)), expect=2)


def test_each_form_of_a_log_gives_the_same_jobs(tmp_path):
    plain = swf((60, 93784, 2048), (0, 5, 1))
    sacct = HEADER + "7|60|1-02:03:04|2K|Partition_Limit|\n7.batch|60|00:00:09|4||\n" + HEADER + "8_1|0|00:00:05|1||\n"
    forms = {
        "a.swf": plain.encode(),
        "a.swf.gz": gzip.compress(plain.encode()),
        "windows": ("\ufeff" + plain.replace("\n", "\r\n\r\n").replace(" ", "\t ")).encode(),
        "requested": plain.replace("2048 -1 -1 -1", "-1 -1 -1 2048").encode(),
        "sacct": sacct.encode(),
        "commas": sacct.replace("|", ",").encode(),
        "tabs": sacct.replace("|", "\t").encode(),
        "a warning": f"sacct: warning: the plugin is old\n{sacct}sacct: error: it ended\n".encode(),
        "titles": f"Jobs submitted in 2026, by cluster\n\n{sacct}".replace(
            "\n" + HEADER, "\n==> 02.txt <==\n" + HEADER
        ).encode(),
        "titles with bars, and a year": f"Lab | jobs | Submit times\nDetails|||Values||\n2026\n{sacct}".encode(),
        "a spreadsheet's title": ("Usage,,,,,\n" + sacct.replace("|", ",")).encode(),
        "two months": f"{HEADER}7|60|00:10:00|2K||\n8_1|0|00:00:05|1||\n\ufeff{sacct}".encode(),
        "two months, one header": f"{sacct}7|60|1-02:03:04|2K||\n".encode(),
        "two months, no ids": b"Submit|ElapsedRaw|NCPUS\n0|5|1\n60|93784|2048\n"
        b"NCPUS|Submit|ElapsedRaw\n2048|60|93784\n",
        "quoted": b'"Submit";"JobName";"ElapsedRaw";"NCPUS"\n60;"a;b";93784;2048\n0;c;5;1\n',
        "a lone quote": b'Submit|JobName|ElapsedRaw|NCPUS\n60|"a|93784|2048\n0|c|5|1\n',
        "ends": b"End|Start|ReqCPUS|Submit|\n93884|100|2048|1970-01-01T00:01:00|\n15|10|1|0|\n",
    }
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content)
        assert [job[:3] for job in read_trace(tmp_path / name)] == [(0, 5, 1), (60, 93784, 2048)], name


@pytest.mark.parametrize(
    "log",
    ["Submit|ElapsedRaw|NCPUS\n0|5|1\n0|5|1\n", HEADER + "1|0|00:00:05|1||\n1|99|00:00:05|1||\n", swf((0, 5, 1)) * 2],
)
def test_jobs_that_only_look_alike_or_share_an_id_all_count(tmp_path, log):
    (tmp_path / "log").write_text(log)
    assert len(read_trace(tmp_path / "log")) == 2


@pytest.mark.parametrize("jobs_before", [0, 900])
@pytest.mark.parametrize(
    "line", ["\n", "; a comment\n", "1.0|0|00:01:00|1||\n", "1|0|00:01:00|1||\n", HEADER, " " * 90_000 + "\n"], ids=len
)
def test_a_small_gzip_of_gigabytes_is_refused_before_it_is_read(tmp_path, monkeypatch, line, jobs_before):
    monkeypatch.setattr(traces, "_MOST_LINES_WITHOUT_A_JOB", 1000)
    megabyte = gzip.compress((line * (1_000_000 // len(line))).encode())
    start = HEADER + "".join(f"{number}|0|00:01:00|1||\n" for number in range(jobs_before))
    (tmp_path / "log.gz").write_bytes(gzip.compress(start.encode()) + megabyte * 3000)
    with pytest.raises(BadInput, match=r"line 1?\d{2,3}: the log is mostly blank lines, comments, job steps"):
        read_trace(tmp_path / "log.gz")


def test_a_log_may_have_any_number_of_steps_while_they_are_spread_among_its_jobs(tmp_path, monkeypatch):
    monkeypatch.setattr(traces, "_MOST_LINES_WITHOUT_A_JOB", 100)
    names = (f"{job}{step}" for job in range(100) for step in ("", *(f".{number}" for number in range(19))))
    (tmp_path / "log").write_text(HEADER + "".join(f"{name}|0|00:01:00|1||\n" for name in names))
    assert len(read_trace(tmp_path / "log")) == 100


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (swf((0, 1, 1)) + "2 0 1\n", "line 3: a job is 18 numbers"),
        (swf((0, 1, 1), (0, "1,5", 1)), "line 3: '1,5' is not a number"),
        (swf((0, "nan", 1)), "line 2: nan is out of range"),
        ("JobID|JobName|AllocCPUS\n", "line 1: the header lacks Submit, Elapsed"),
        (HEADER + "1|yesterday|00:01:00|1||\n", "line 2: 'yesterday' is not a date"),
        (HEADER + "1|0|00:01:00|1|a|b|c\n", "line 2: it has 7 fields"),
        (HEADER + "1|0|00:0\n", "line 2: it has 3 fields, and the header 6. Is it cut off?"),
        (HEADER + "1|9999-01-01T00:00:00|00:01:00|1||\n", "line 2: 9999-01-01T00:00:00 is out of range"),
        (HEADER + "1" * 200_000, "line 2: the line has over 100,000 characters"),
        (gzip.compress(b"1", mtime=0), "must end in .gz"),
        (HEADER + "1|0|999999999-00:01:00|1||\n", "line 2: 999999999-00:01:00 is out of range"),
        (swf(*[(0, 9e9, 40)] * 30), "would take thousands of years"),
        ("1|0|00:01:00|1||\n" + HEADER, "line 1: the header lacks"),
        ("sacct: warning: it is old\nJanuary\nJobID|JobName|NCPUS\n", "line 3: the header lacks Submit"),
        ("; nothing\n", "holds no job"),
        (HEADER + "1.0|0|00:01:00|1||\n", "a dot in their JobID"),
    ],
)
def test_a_malformed_line_is_reported_with_its_number(replay, log, words):
    assert words in replay(log, expect=2)


def test_a_sizes_cores_come_from_its_name_or_from_the_admin(replay):
    assert replay(swf((0, 500, 1)), sizes=["Standard_HB120-32rs_v3"])["billed_core_hours"] == 8
    assert "the pools use Standard_D4s_v5" in replay(swf((0, 500, 1)), "--cores", "D4s_v5=2", expect=2)
    assert "--cores Standard_DS3_v2=N" in replay(swf((0, 500, 1)), sizes=["Standard_DS3_v2"], expect=2)
    assert replay(swf((0, 500, 1)), "--cores", "standard_ds3_v2=4", sizes=["Standard_DS3_v2"])["billed_core_hours"] == 1


@settings(max_examples=examples(40))
@given(
    st.lists(
        st.tuples(st.integers(0, 2000), st.integers(1, 600), st.integers(1, 12), st.sampled_from("ab")), min_size=1
    ),
    st.sampled_from(["0s", "50s", "1h"]),
    st.sampled_from([0, 100]),
)
def test_every_job_runs_and_no_bill_is_below_the_busy_time(jobs, timeout, boot):
    pools = {name: clusters.pool(max=3, min=least, idle_timeout=timeout) for name, least in (("a", 1), ("b", 0))}
    cluster = cluster_for(clusters.spec(pools=pools, limits={"max_cores": 16}), {})
    work = Replay(cluster, sorted(Job(submit, run, cores, 0, pool) for submit, run, cores, pool in jobs), boot)
    found = work.run(Setting("", None), lambda _: None)
    assert (found.jobs, found.skipped) == (len(jobs), 0)
    assert found.billed_core_hours >= found.busy_core_hours
    assert {(bound.jobs, bound.billed_core_hours >= found.busy_core_hours) for bound in work.bounds()} == {
        (len(jobs), True)
    }


WORKDAY = [{"cron": "30 8 * * 1-5", "for": "2h", "min": 2, "timezone": "Europe/Berlin"}]


def test_a_schedule_is_replayed_beside_the_same_cluster_without_it(replay):
    # Friday and Monday, with the change to summer time between them.
    log = HEADER + "1|2027-03-26T08:00:00|00:10:00|4||\n2|2027-03-26T09:00:00|00:10:00|8||\n"
    log += "3|2027-03-29T08:35:00|03:00:00|4||\n"
    warm, cold = replay(log, schedule=WORKDAY)["runs"]
    assert [(run["title"].endswith("no schedule"), run["mean_wait_s"]) for run in (warm, cold)] == [
        (False, pytest.approx(100 / 3, abs=0.01)),
        (True, 100),
    ]
    first_job, windows, monday_beyond = 100 + 600 + 300, 4 * 7200, 3900 + 300
    assert warm["cost"] == pytest.approx((first_job + windows + monday_beyond) * 0.0001)
    assert cold["cost"] == pytest.approx((3 * first_job + 100 + 10800 + 300) * 0.0001)
    # At those hours in New York, the window in Berlin is over.
    assert replay(log, "--timezone", "america/new_york", schedule=WORKDAY)["mean_wait_s"] == 100


def test_a_log_in_swf_is_dated_by_its_header_or_begins_on_a_monday(replay):
    saturday, jobs = "; UnixStartTime: 1798844400\n", swf((0, 60, 4), (9 * 3600, 60, 4))
    assert [replay(head + jobs, schedule=WORKDAY)["mean_wait_s"] for head in ("", saturday)] == [50, 100]


def test_a_first_job_within_a_schedule_finds_warm_nodes_and_a_stray_date_is_refused(replay):
    log = HEADER + "1|2027-03-26T09:00:00|00:10:00|4||\n"
    assert replay(log, schedule=WORKDAY)["mean_wait_s"] == 0
    assert "begins on 1970-01-02" in replay(log + "2|1970-01-02T09:00:00|00:10:00|4||\n", schedule=WORKDAY, expect=2)
