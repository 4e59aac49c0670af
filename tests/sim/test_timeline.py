"""Jobs that arrive over time."""

import json

import pytest
from sim.test_command import sim

FABRIC = "leafspine:spines=2,leaves=2,hosts=2,rate=8Mbit"


@pytest.fixture
def replay(tmp_path):
    def replay(trace, flags=""):
        (path := tmp_path / "trace.csv").write_text(trace)
        result = sim(f"broadcast {FABRIC} --trace {path} --latency 0 --json {flags}")
        return json.loads(result.stdout)["results"] if result.exit_code == 0 else result.stderr

    return replay


def test_jobs_share_hosts_and_wait_for_the_controller_unless_they_write_labels(replay):
    trace = "time,size,hosts\n0,1MB,h1 h3\n0,1MB,h1 h4\n10,1MB,h1 h3\n"
    exact, prefix = replay(trace, "--encoding exact,prefix --controller-delay 0.5")
    assert prefix["seconds"] == pytest.approx((2 + 2 + 1) / 3)
    assert exact["seconds"] == pytest.approx(prefix["seconds"] + 0.5)
    assert exact["p99_seconds"] == pytest.approx(2.5)
    assert (exact["link_bytes"], exact["peak_jobs"]) == (3 * 4 * 10**6, 2)
    assert (exact["carried"], prefix["carried"]) == ({"exact": 3}, {"prefix": 3})


def test_a_refused_job_runs_on_unicast_and_room_comes_back(replay):
    def jobs(apart):
        rows = (f"{n * apart},1MB,h1 h{2 + n % 2} h4\n" for n in range(40))
        return "time,size,hosts\n" + "".join(rows)

    ((crowded,), (spread,)) = (replay(jobs(s), "--encoding exact --flow-budget 30") for s in (0, 2))
    assert 0 < crowded["refused"] == crowded["carried"]["unicast"] < 40
    assert spread["refused"] == 0 and spread["peak_flows"] < crowded["peak_flows"] <= 30


@pytest.mark.parametrize("encoding", ["exact", "prefix", "unicast"])
def test_links_that_fail_slow_the_jobs_that_come_after(replay, encoding):
    rows = (f"{n * 5},1MB,{hosts}\n" for n in range(10) for hosts in ("h1 h3", "h2 h4"))
    trace = "time,size,hosts\n" + "".join(rows)
    (whole,) = replay(trace, f"--encoding {encoding}")
    (failing,) = replay(trace, f"--encoding {encoding} --failing leaf1-spine1")
    assert whole["p99_seconds"] == pytest.approx(1, abs=0.01)
    assert failing["p99_seconds"] == pytest.approx(2, abs=0.01) and failing["seconds"] < 1.9


def test_a_load_is_repeatable_and_more_of_it_is_slower(tmp_path):
    arguments = "allgather rail:units=2,hosts=4 --load 5%,60% --jobs 30 --ranks 4,8 --json"
    first = sim(f"{arguments} --csv {tmp_path}/out.csv --plot {tmp_path}/out.pdf").stdout
    light, heavy = json.loads(first)["results"]
    assert first == sim(arguments).stdout
    assert light["link_bytes"] == heavy["link_bytes"] and light["seconds"] < heavy["seconds"]
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 3
    picture = (tmp_path / "out.pdf").read_bytes()
    assert b"/FontFile2" in picture and b"/Type3" not in picture


@pytest.mark.parametrize("delimiter", ";\t")
def test_a_trace_may_have_another_delimiter(replay, delimiter):
    trace = "time,size,hosts\n0,1MB,h1 h3\n"
    assert replay(trace.replace(",", delimiter))[0]["seconds"] == replay(trace)[0]["seconds"]


def test_a_trace_as_a_spreadsheet_saves_it(replay):
    clean = replay("time,size,ranks\n0,1M,2\n1,2M,3\n")
    assert replay('\ufeffSize, Time ,Ranks,\r\n"2M",1s,3,\r\n,,,\r\n1M,0,2,\r\n')[0]["jobs"] == 2
    assert replay('\ufeffSize, Time ,Ranks,\r\n"1M",0,2,\r\n\r\n2M,1s,3,\r\n') == clean


@pytest.mark.parametrize(
    ("trace", "message"),
    [
        ("", "'time' is missing"),
        ("time,size,ranks\n", "no jobs"),
        ("time,size,rank\n", "trace.csv:1: rank: unknown key 'rank' (did you mean 'ranks'?)"),
        ("time,size,ranks\n0,1M,2\nsoon,1M,2\n", "trace.csv:3: time:"),
        ("time,size,hosts\n0,1M,h1,h2\n", "trace.csv:2: a cell has no column"),
        ("time,size,ranks\n0,1M,\n", "needs its ranks or its hosts"),
        ("time,size,ranks,root\n0,1M,2,2\n", "trace.csv:2: root 2"),
        ("version,time,size,ranks\n2,0,1M,2\n", "reads version 1"),
    ],
)
def test_a_wrong_trace_is_a_message(replay, trace, message):
    assert message in replay(trace)
