"""The torch.distributed backend. test_lab.py trains with it."""

import subprocess
import sys
from pathlib import Path


def test_every_call_works_and_a_failure_reaches_ddp_as_an_error(free_port, monkeypatch):
    job = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port}
    for name, value in job.items():
        monkeypatch.setenv(name, str(value))
    ranks = []
    try:
        for rank in "01":
            monkeypatch.setenv("RANK", rank)
            command = [sys.executable, "-W", "error", Path(__file__).with_name("torch_calls.py")]
            ranks.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        assert [rank.communicate(timeout=120)[0] for rank in ranks] == ["all right\n"] * 2
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()
