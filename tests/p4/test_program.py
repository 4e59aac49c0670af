"""The compiler's output that ships, against its source and the Python that has to agree with it."""

import json
import re
from hashlib import sha256

import pytest

from closcast.p4program import BMV2_JSON, CPU_PORT, P4INFO
from closcast.rules.model import header

SOURCE = b"".join(P4INFO.with_name(name).read_bytes() for name in ("closcast.p4", "headers.p4"))


def test_the_output_was_compiled_from_this_source():
    compiled_from = re.search(r'version: "(\w+)"', P4INFO.read_text())[1]
    assert compiled_from == sha256(SOURCE).hexdigest()[:16], "the source has changed: make -C p4"


def test_the_two_outputs_describe_the_same_tables():
    pipelines = json.loads(BMV2_JSON.read_text())["pipelines"]
    keyed = {t["name"]: t["max_size"] for p in pipelines for t in p["tables"] if t["key"]}
    described = re.findall(
        r'^tables \{.*?name: "(.*?)".*?size: (\d+)', P4INFO.read_text(), re.M | re.S
    )
    assert keyed == {name: int(size) for name, size in described}


@pytest.mark.parametrize(
    "declaration",
    [
        f"CPU_PORT = {CPU_PORT};",
        f"TREE = {header.ETH_TYPE:#x};",
        f"TREE_VERSION = {header.VERSION[0]};",
        f"bit<{header.MAX_PORT}> bitmap_t;",
        f"branch_t[{header.MAX_BRANCHES}] branches;",
        f"varbit<{8 * header.MAX_BYTES}> part;",
    ],
)
def test_the_program_and_the_python_share_their_constants(declaration):
    assert declaration in SOURCE.decode()
