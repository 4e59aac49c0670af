"""The API and the commands, against one real daemon on Open vSwitch's dummy datapath."""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address

import httpx
import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from closcast.cli.main import main
from closcast.client import Client
from closcast.controller.http.guard import MAX_REQUEST_BYTES
from closcast.errors import ClosCastError, InputError, RefusedError
from closcast.rules.walk import walk

FABRIC = "leafspine:spines=2,leaves=3,hosts=2,rate=20Mbit"
ODD_NAME = "[b]a/b ü?#%2F</b>"

pytestmark = pytest.mark.fabric(FABRIC, target="dummy", flow_budget=40)


@pytest.fixture
def http(lab):
    transport = httpx.HTTPTransport(uds=lab.api)
    with httpx.Client(transport=transport, base_url="http://localhost", timeout=60) as client:
        yield client


@pytest.fixture
def run(lab):
    def run(*arguments, status=0):
        result = CliRunner().invoke(main, arguments, env={"CLOSCAST_API": lab.api})
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


def test_rates_and_pairs_on_the_command_line(run, http):
    run("group", "add", "feed-a", "--senders", "h1", "--receivers", "h3", "--rate", "9Mbit")
    second = "group", "add", "feed-b", "--senders", "h2", "--receivers", "h4", "--apart-from"
    assert "'feed-a'" in run(*second, "feed_a", status=2)
    assert "apart from  feed-a" in run(*second, "feed-a")
    assert "9Mbit" in run("group", "show", "feed-a")
    assert ["h1", "leaf1", "20Mbit", "9Mbit"] in [
        line.split()[1:5] for line in run("status", "--links").splitlines()
    ]
    links = run("status", "--links", "--json")["links"]
    assert (len(links), sum(one["reserved"] for one in links)) == (24, 4 * 9e6)
    families = {f.name: f for f in text_string_to_metric_families(http.get("/metrics").text)}
    assert sum(s.value for s in families["closcast_link_reserved_bits_per_second"].samples) == 36e6


def test_a_rate_is_text_or_bits_a_second(lab):
    for rate in "500kbit", 500_000:
        assert lab.client.add_group("g", ["h3"], senders=["h1"], rate=rate)["rate"] == 500_000
    for rate in 100, 0, -1e9, True, "fast", float("inf"), float("nan"), [1]:
        with pytest.raises(InputError, match="rate"):
            lab.client.add_group("g", ["h3"], senders=["h1"], rate=rate)


def test_a_partner_may_come_later_in_the_same_request(lab):
    groups = [{"name": f"g{n}", "senders": ["h1"], "receivers": ["h3"]} for n in range(300)]
    groups[0]["apart_from"] = "g300"
    with pytest.raises(InputError, match="no group 'g300'"):
        lab.client.add_groups(groups)
    assert lab.client.groups() == []
    groups[0]["apart_from"] = "g299"
    assert "g0" in lab.client.add_groups(groups)["addresses"]


def test_a_groups_life_on_the_command_line(run):
    added = run("group", "add", ODD_NAME, "--senders", "h1", "--receivers", "h2-h4,h6", "--json")
    assert (added["name"], added["receivers"]) == (ODD_NAME, ["h2", "h3", "h4", "h6"])
    run("group", "join", ODD_NAME, "h5")
    assert "h3, h4, h5" in run("group", "leave", added["address"], "h2", "h6")
    for command in ("group", "list"), ("group", "show", ODD_NAME), ("status",):
        assert ODD_NAME in run(*command)
    state = run("status", "--json")
    assert state["ready"]
    assert all(0 < switch["flows"] <= switch["flow_budget"] == 40 for switch in state["switches"])
    assert state["group_list"][0]["cost"] == 7
    traced = run("trace", ODD_NAME, "--from", "h1")
    assert "leaf1, in at port 1 -> spine" in traced
    assert "h3, h4, h5  1       a receiver" in traced
    run("drain", "spine1")
    assert "drained: spine1" in run("status")
    run("undrain", "spine1")
    run("group", "remove", ODD_NAME)
    assert run("group", "list", "--json") == {"groups": []}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("group add g --receivers h77", 2, "unknown host 'h77'"),
        ("group add g --receivers h2 --address 10.0.0.1", 2, "not a multicast address"),
        ("group add g --receivers h2 --lease -1", 2, "a lease is"),
        ("group add g --receivers h2 --weight nan", 2, "weight"),
        ("group add g --receivers h2 --rate 100", 2, "is not a rate"),
        ("group add g --receivers h2 --apart-from g", 2, "apart from itself"),
        ("group add g --receivers h2 --apart-from other", 2, "no group 'other'"),
        ("group add g --senders h1 --receivers h2 --rate 21Mbit", 1, "20Mbit"),
        ("status --links --fabric", 2, "not both"),
        ("group show nothing", 2, "no group 'nothing'"),
        ("group join nothing h1", 2, "no group 'nothing'"),
        ("trace g --from leaf1", 2, "is a switch"),
        ("drain spine9", 2, "no 'spine9'"),
        ("drain h1", 2, "is a host"),
        ("drain leaf1", 1, "h1"),
        ("status --api nonsense", 2, "is no address"),
    ],
)
def test_a_bad_command_gets_its_reason(run, arguments, status, message):
    assert message in run(*arguments.split(), status=status)


def test_a_bulk_request_is_installed_whole_or_not_at_all(lab):
    groups = [
        {"name": f"g{n}", "receivers": [f"h{4 + n % 3}"], "senders": ["h1"]} for n in range(600)
    ]
    for last in {"name": "g0", "receivers": []}, {"name": "z", "receivers": ["h0"]}:
        with pytest.raises(InputError):
            lab.client.add_groups([*groups, last])
        assert lab.client.groups() == []
    added = lab.client.add_groups(groups)
    assert (len(set(added["addresses"].values())), added["refused"]) == (600, {})
    # These share their MAC addresses with link-local groups, which switches flood.
    assert all(int(IPv4Address(a)) & 0x7FFF00 for a in added["addresses"].values())
    assert lab.client.differences() == []
    assert walk(lab.fabric, lab.client.tables(), "h1", added["addresses"]["g599"]).received["h6"]
    lab.client.remove_groups(["nothing", *added["addresses"]])
    assert lab.client.groups() == []


def test_what_ranks_ask(lab):
    place = lab.client.locate([lab.fabric.hosts[2].ip, "10.9.9.9"])
    assert (place["hosts"], place["rates"], place["layout"]) == (["h3", None], [20e6, None], None)
    assert len(lab.client.locate([lab.fabric.hosts[2].ip] * 2)["layout"]["places"]) == 2
    assert len(lab.client.counters()) == 6 + 2 * 6
    with pytest.raises(RefusedError, match="prefix"):
        lab.client.labels("h1", ["h2"])
    lab.client.add_group("job", ["h2"], lease=0.5)
    lab.client.wait_member("job", "h2", present=False, timeout=30)
    assert lab.client.renew(["job"]) == ["job"]
    with pytest.raises(ClosCastError, match="h2 is not in job"):
        lab.client.wait_member("job", "h2", timeout=0.05)


def test_ranks_meet_under_a_name_that_can_be_used_again(lab, http):
    with pytest.raises(httpx.ReadTimeout):
        gone = {"job": "j", "rank": 0, "size": 2, "value": "stale", "timeout": 600}
        http.post("/v1/rendezvous", json=gone, timeout=0.2)
    with pytest.raises(ClosCastError, match=r"missing: 0, 2$"):
        lab.client.rendezvous("k", 1, 3, None, timeout=0.05)
    with ThreadPoolExecutor(60) as ranks:
        for size in 60, 3:
            meet = ranks.map(lambda r, n=size: lab.client.rendezvous("j", r, n, [r]), range(size))
            assert list(meet) == [[[rank] for rank in range(size)]] * size
    with pytest.raises(InputError, match="at most 4096 bytes"):
        lab.client.rendezvous("j", 0, 1, "x" * 5000)


def test_metrics_description_and_page(lab, http):
    lab.add_group("g", ["h3"], ["h1"])
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert samples["closcast_switch_flows", "leaf2"] == len(lab.flows("leaf2"))
    assert samples["closcast_ready",] == 1
    description = http.get("/openapi.json").json()
    assert "cost" in description["components"]["schemas"]["GroupInfo"]["properties"]
    assert all(path.startswith("/v1/") for path in description["paths"])
    assert "<html" in http.get("/").text
    assert "leaf2" in http.get("/report/overview").text
    assert http.get("/report/group", params={"name": "g"}).is_success


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://elsewhere.test"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.test", "Origin": "http://rebound.test"},
        {"Host": "127.0.0.1.rebound.test"},
    ],
)
def test_another_sites_page_cannot_drive_the_api(lab, http, headers):
    group = {"name": "g", "receivers": ["h2"]}
    assert http.post("/v1/groups", json=group, headers=headers).status_code == 403
    assert lab.client.groups() == []
    assert http.post("/v1/groups", json=group, headers={"Origin": "http://localhost"}).is_success


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"{", 400, "JSON"),
        (b'{"name": "g"}', 400, "receivers"),
        (b'{"name": "g", "receivers": [], "recievers": []}', 400, "recievers"),
        (b'{"name": "\\ud800", "receivers": []}', 400, "name"),
        (iter([b"{}"]), 411, "Content-Length"),
    ],
)
def test_a_bad_request_gets_its_reason(http, body, status, message):
    reply = http.post("/v1/groups", content=body, headers={"Content-Type": "application/json"})
    assert reply.status_code == status
    assert message in reply.json()["detail"]


def test_a_request_past_the_limit_is_refused(lab):
    with pytest.raises(InputError, match="at most 64 MiB"):
        lab.client.locate(["x" * MAX_REQUEST_BYTES])


def test_a_daemon_that_must_not_start_says_why(lab, tmp_path):
    (app := tmp_path / "old.py").write_text("from ryu.base import app_manager\n")
    cases = {
        f"--state={lab.daemon.state_file}": (1, "another daemon is running on the state file"),
        f"--api={lab.api}": (1, "another daemon is listening there"),
        "--api=0.0.0.0:0": (2, "needs a token"),
        f"--app={app}": (2, "write os_ken for ryu"),
    }
    serve = [sys.executable, "-m", "closcast", "serve", FABRIC, "--listen=127.0.0.1:0"]
    runs = {flag: lab.start([*serve, flag]) for flag in cases}
    for flag, (status, message) in cases.items():
        assert runs[flag].wait(60) == status
        assert message in runs[flag].stderr
        assert "Traceback" not in runs[flag].stderr


def test_a_token_is_asked_for_and_no_switch_means_no_confirmation(lab, tmp_path):
    (token := tmp_path / "token").write_text("sesame\r\n")
    api = str(lab.directory / "other.sock")
    flags = ["--listen=127.0.0.1:0", f"--api={api}", f"--token-file={token}", "--switch-timeout=0"]
    lab.start([sys.executable, "-m", "closcast", "serve", FABRIC, *flags]).wait_for("api")
    assert not Client(api).health()["ready"]
    for wrong in None, "sesam":
        with pytest.raises(ClosCastError, match="needs its token"):
            Client(api, wrong).status()
    with pytest.raises(ClosCastError, match="not installed: no switch is connected"):
        Client(api, "sesame").add_group("g", ["h2"])


def test_a_daemon_removes_its_own_socket_file_but_not_an_inherited_one(lab):
    own, inherited = lab.directory / "own.sock", lab.directory / "inherited.sock"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(inherited))
        listener.listen()
        flags = ["--listen=127.0.0.1:0", f"--api={own}", f"--api=fd:{listener.fileno()}"]
        serve = [sys.executable, "-m", "closcast", "serve", FABRIC, *flags]
        daemon = lab.start(serve, pass_fds=[listener.fileno()])
        daemon.wait_for("api")
        assert not Client(str(inherited)).health()["ready"]
        daemon.terminate()
        assert daemon.wait(60) == 0
    assert (own.exists(), inherited.exists()) == (False, True)
