"""`closcast demo` makes good each of its claims."""

import json
import subprocess
import sys

from closcast.mininet_topos.demo import show, surprises


def test_the_demo_does_the_whole_job(request, capsys):
    target = request.config.getoption("--lab-target")
    command = [sys.executable, "-m", "closcast", "demo", "--json", "--target", target]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr + done.stdout
    result = json.loads(done.stdout)
    assert result["groups_delivered"] == result["groups"] >= 5 * result["exact_rules_fit"] > 0
    assert result["max_flows"] <= result["flow_budget"] < result["max_flows_exact"]
    for row in result["broadcast"], result["allgather"]:
        assert row["ranks_right"] == 16
        assert row["predicted_bytes"] <= row["captured_bytes"]  # A busy machine adds repairs.
        assert 16 * result["file_bytes"] < row["predicted_bytes"] < row["unicast_bytes"] / 2

    show(result)
    assert f"{result['allgather']['captured_bytes']:,}" in capsys.readouterr().out

    result["allgather"]["captured_bytes"] = 3 * result["allgather"]["predicted_bytes"]
    show(result | {"warnings": surprises({"allgather": result["allgather"]})})
    printed = capsys.readouterr().out
    assert "The allgather put 3.00 times the predicted bytes" in printed
    assert "OK, but see above" in printed
