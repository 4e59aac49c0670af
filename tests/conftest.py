import socket
import uuid

import pytest


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


@pytest.fixture(autouse=True)
def state_home(tmp_path_factory, monkeypatch):
    """Where a daemon without --state keeps its own: never at home, and anew for each test."""
    folder = tmp_path_factory.getbasetemp() / f"state-{uuid.uuid4().hex}"
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    return folder
