"""A folder's change, killed or disturbed at each of its instants."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "scenario",
    [
        "a_kill_leaves_one_version",
        "what_the_host_does_meanwhile_stays_done",
        "without_an_exchange_the_renames_wait_for_every_file",
        "a_dest_that_is_moved_after_a_kill_keeps_its_files",
        "read_only_folders_and_links_to_dest_are_updated",
    ],
)
def test_a_folder_that_changes(scenario):
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "copying.instants", scenario]
    # In memory, since hundreds of pushes each flush their files.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        subprocess.run(command, cwd=folder, env=env, check=True, timeout=300)
