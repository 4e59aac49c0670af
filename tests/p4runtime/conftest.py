import asyncio

import pytest
from p4runtime.driver import Driver


@pytest.fixture
def runner():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture
def drive(runner, tmp_path):
    """Starts a shell on a fabric, given each switch's entry in the file of addresses."""
    drivers = []

    def start(fabric, switches, **more):
        drivers.append(Driver(runner, fabric, tmp_path / "switches.json", switches, **more))
        return drivers[-1]

    yield start
    for driver in drivers:
        driver.stop()
