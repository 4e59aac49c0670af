import gc
import socket
import uuid

import pytest

# With torch and the planner's tables on the heap, collections would take much of the run.
gc.set_threshold(50_000, 10, 100)
LONGEST = "test_trials.py", "test_torch.py", "test_delivery.py", "test_docs.py", "test_wheel.py"


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no process is left to run one alone at the end."""
    items.sort(key=lambda item: item.path.name not in LONGEST)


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
