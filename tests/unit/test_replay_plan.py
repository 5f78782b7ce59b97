import gzip
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qfleet.frontend.replay.plan import PlannedJob, make_plan
from qfleet.frontend.replay.report import Tally, as_json, as_text
from qfleet.frontend.replay.swf import Record, read_swf
from qfleet_schemas.errors import QfleetError
from qfleet_schemas.jobs import Job, JobState, Result, Run, Slot

REST = " -1" * 13
TRACE = f"; Computer: Zürich\n1 100 -1 50 2{REST}\n\n  2\t160 -1 7.5 4{REST} ; a note\n"
RECORDS = [Record(1, 100, 50, 2), Record(2, 160, 7.5, 4)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize(
    "text", [TRACE, TRACE.replace("\n", "\r\n"), TRACE.rstrip()], ids=["lf", "crlf", "bare"]
)
def test_a_trace_reads_the_same_however_it_was_saved(text, encoding):
    assert read_swf(text.encode(encoding)) == RECORDS


def test_what_follows_the_records_asked_for_is_not_read():
    assert read_swf(f"{TRACE}3 200 cut off".encode(), 2) == RECORDS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{TRACE}3 200 -1 5 1".encode(), "line 5 has 5 fields"),
        (f"{TRACE}3 200 -1 5 1{REST} 7".encode(), "line 5 has more than 18"),
        (f"{TRACE}3 200 -1 nan 1{REST}".encode(), "line 5, field 4: 'nan'"),
        (f"{TRACE}3 200 -1 5 1.5{REST}".encode(), "line 5, field 5: 1.5 is not a whole"),
        (b"; only a header\n", "no records"),
        (gzip.compress(TRACE.encode(), mtime=0), "gunzip"),
    ],
    ids=["short", "long", "nan", "fraction", "empty", "gzip"],
)
def test_a_malformed_trace_is_named(content, cause):
    with pytest.raises(QfleetError) as refused:
        read_swf(content)
    assert cause in refused.value.detail


numbers = st.sampled_from(["0", "1", "-1", "1e99", ".5", "inf"])


@given(st.lists(numbers, min_size=5, max_size=5), st.binary(max_size=4))
def test_any_line_gives_a_plan_or_a_clean_error(fields, tail):
    with suppress(QfleetError):
        plan = make_plan(read_swf((" ".join(fields) + REST).encode() + tail), speed=1, widest_node=4)
        assert len(plan.jobs) + plan.skipped.total() == 1


def test_jobs_fall_due_in_order_on_a_scaled_clock_and_the_rest_are_skipped_with_a_reason():
    unfit = [
        Record(3, 0, 0, 1),
        Record(4, 0, -1, 1),
        Record(5, 0, 9, -1),
        Record(6, 0, 9, 5),
        Record(7, -1, 9, 1),
    ]
    plan = make_plan([*reversed(RECORDS), *unfit], speed=10, widest_node=4)
    assert plan.jobs == [PlannedJob(1, 0, 5, 2), PlannedJob(2, 6, 0.75, 4)]
    assert plan.skipped == {
        "no run time": 2,
        "no processor count": 1,
        "no submit time": 1,
        "no node could hold it (the largest has 4 cpus)": 1,
    }


def finished_job(server, started, exit_status):
    return Job(
        id="1000.east",
        uid="u",
        owner="u",
        spec=PlannedJob(1, 0, 1, 1).submission("login1").spec,
        submit_queue="workq",
        queue="workq",
        server=server,
        state=JobState.FINISHED,
        hop=0,
        version=3,
        created=100,
        modified=200,
        run=started and Run(number=1, slots=(Slot(node="n1"),), started=started),
        result=Result(exit_status=exit_status),
    )


def test_the_report_counts_waits_and_servers_only_for_jobs_that_ran():
    plan, tally = make_plan(RECORDS, speed=10, widest_node=4), Tally(submitted=3)
    tally.add_finished(1, finished_job("east", 101, 0))
    tally.add_finished(2, finished_job("west", 105, 0))
    tally.add_finished(3, finished_job("east", None, 271))
    report = as_json(plan, tally, 9)
    assert (report["finished"], report["by_server"]) == (3, {"east": 1, "west": 1})
    assert report["wait_seconds"] == {"mean": 3, "median": 3, "p95": 5, "max": 5}
    assert report["trace_wait_seconds"]["max"] == 50
    assert "Failed: record 3 (1000.east): exit status 271" in as_text(plan, tally, 9)
