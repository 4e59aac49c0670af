"""Jobs that arrive over time."""

import json

import pytest
from sim.test_command import sim

from closcast import load_fabric
from closcast.errors import InputError
from closcast.sim import arrivals
from closcast.sim.placement import Placer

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


@pytest.fixture
def jobs(tmp_path):
    def jobs(trace):
        (path := tmp_path / "trace.csv").write_text(trace)
        fabric = load_fabric(FABRIC)
        placer = Placer(fabric, (), "packed", None, 0)
        found = arrivals.read_trace(str(path), fabric, placer, "broadcast")
        return [(job.time, job.size, len(job.hosts)) for job in found]

    return jobs


@pytest.mark.parametrize(
    "trace",
    [
        "time,size,ranks\n0.5,1500,2\n1.125,1.5M,3\n",
        "time\tsize\thosts\n0.5\t1500\th1,h2\n1.125\t1.5M\th1-h3\n",
        '\ufeffSize, Time ,Ranks,\r\n"1.5M",1.125s,3,\r\n,,,\r\n\r\n1500,.5,2,\r\n',
        "job,time,size,notes,ranks\n#1,0.5,1500,,2\n#2,1.125,1.5M,late; why?,3\n",
        ",time,size,ranks\n0,0.5,1500,2.0\n1,1.125,1.5M,3.0\n",
        "sep=;\ntime;size;ranks\n0.5;1,500;2\n1.125;1.5M;3\n",
        "time;size;ranks\n0,5;1\u202f500;2\n1,125;1 572 864,0;3\n",
        "time;size;ranks\n0,5;1.500;2\n1,125;1,5M;3\n",
        'time,size,ranks\n"5,0E-01",1500,2\n"1,125 s","1,5 MiB",3\n',
        "Jobs, March\n\ntime;size;ranks\n0.5;1500;2\n# A second one.\n1.125;1.5M;3\n",
    ],
)
def test_a_trace_as_spreadsheets_save_it(jobs, trace):
    assert jobs(trace) == [(0.5, 1500, 2), (1.125, 3 << 19, 3)]


def test_an_unknown_column_is_named(jobs, caplog):
    assert jobs("time,size,ranks,owner\n1.500,1,2,me\n") == [(1.5, 1, 2)]
    assert "ignoring columns owner" in caplog.text


def test_jobs_and_their_ranks_are_counted_before_any_is_placed(jobs, monkeypatch):
    monkeypatch.delattr(Placer, "draw")
    with pytest.raises(InputError, match="131,072,000 ranks in all, and the limit is"):
        jobs("time,size,ranks\n" + "0,1,131072\n" * 1000)
    assert "ranks in all" in sim(f"barrier {FABRIC} --load 5 --ranks 131072").stderr
    monkeypatch.setattr(arrivals, "MOST_JOBS", 2)
    with pytest.raises(InputError, match="more than 2 jobs"):
        jobs("time,size,ranks\n" + "0,1,2\n" * 3)


@pytest.mark.parametrize(
    ("trace", "message"),
    [
        ("", "'time' is missing"),
        ("time,size,ranks\n", "no jobs"),
        ("time,size,rank\n", "trace.csv:1: rank: unknown key 'rank' (did you mean 'ranks'?)"),
        ("time,size,ranks\n0,1M,2\nsoon,1M,2\n", "trace.csv:3: time:"),
        ("time,size,hosts\n0,1M,h1,h2\n", "trace.csv:2: a cell has no column"),
        ("time;size;ranks\n1,500;1M;2\n", "trace.csv:2: time: '1,500' may be 1500 or 1.500"),
        ("time;size;ranks\n0.5;1,5M;2\n1.500;1M;2\n", "trace.csv:3: time: '1.500' may be"),
        ("time,size,ranks\n0,5,1M,2\n", "trace.csv:2: a cell has no column"),
        ("sep=;\ntime;size;ranks\nsoon;1M;2\n", "trace.csv:3: time:"),
        ("start,size,ranks\n", "'time' is missing; the columns are start, size, ranks"),
        ("time,size,ranks\n0,1M,\n", "needs its ranks or its hosts"),
        ("time,size,ranks,root\n0,1M,2,2\n", "trace.csv:2: root 2"),
        ("version,time,size,ranks\n2,0,1M,2\n", "reads version 1"),
    ],
)
def test_a_wrong_trace_is_a_message(replay, trace, message):
    assert message in replay(trace)
