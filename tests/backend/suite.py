"""A rank that runs cases of PyTorch's own suite for backends, and prints how each one ended.

    BACKEND=gloo torchrun --nproc-per-node 3 tests/backend/suite.py FOLDER [PATTERN]

The suite starts new processes for each case. Here each case gets only a new process group, which
spares it the time that torch takes to load.
"""

import os
import re
import sys
import traceback
import unittest
from datetime import timedelta
from pathlib import Path

folder, pattern = Path(sys.argv[1]), "".join(sys.argv[2:])
backend, rank = os.environ.get("BACKEND", "closcast"), int(os.environ["RANK"])
# As it is imported, the suite skips cases by the backend's name. We want all of Gloo's.
os.environ |= {"BACKEND": "gloo", "TEMP_DIR": str(folder)}

import torch.distributed as dist  # noqa: E402
from torch.testing._internal.common_utils import set_rng_seed  # noqa: E402
from torch.testing._internal.distributed import distributed_test as suite  # noqa: E402

os.environ["BACKEND"] = backend


class Cases(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    pass


def run(name):
    case = Cases(name)
    if getattr(getattr(case, name), "__unittest_skip__", False):
        return "skipped"
    os.environ["TEMP_DIR"] = str(folder / name)
    for sub in ("barrier", "test_dir", "init_dir"):
        (folder / name / sub).mkdir(parents=True, exist_ok=True)
    case.rank, case.file_name, suite.Barrier.barrier_id = rank, str(folder / name / "store"), 0
    # These choose between a model on the CPU and one on a GPU by the backend's name.
    suite.BACKEND = "gloo" if "accumulate_gradients" in name else backend
    set_rng_seed()
    size, timeout = int(case.world_size), timedelta(seconds=30)
    dist.init_process_group(backend, case.init_method, timeout, size, rank)
    try:
        case._barrier()
        getattr(case, name)()
        case._barrier()
    except (unittest.SkipTest, SystemExit):  # One that needs a GPU exits.
        return "skipped"
    except Exception:
        traceback.print_exc()
        return "failed"
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
    return "passed"


if __name__ == "__main__":
    for name in unittest.TestLoader().getTestCaseNames(Cases):
        if re.search(pattern, name):
            print(f"case {name} {run(name)}\n", end="", flush=True)
