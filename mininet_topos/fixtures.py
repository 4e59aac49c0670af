"""The labs behind the plugin's fixtures: started, handed on, and saved when a test fails."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from closcast.errors import ClosCastError
from closcast.fabric import Fabric, fabric_document, load_fabric

from .doctor import obstacles
from .lab import Lab
from .reuse import Baseline
from .target import find_target


@dataclass
class _Held:
    lab: Lab
    request: object
    baseline: Baseline | None

    def close(self) -> None:
        if self.baseline:
            self.baseline.close()
        self.lab.close()


class Labs:
    """Those of the running test, and one left over from the test before."""

    def __init__(self, config: pytest.Config, folders: pytest.TempPathFactory) -> None:
        self._config = config
        self._folders = folders
        self._in_use: list[_Held] = []
        self._spare: _Held | None = None
        self._failed = False
        # The kernel takes a second or two to close a switch's sockets, and no test need wait.
        self._closers = ThreadPoolExecutor()

    def start(self, fabric: Fabric | str | Path, **settings: Any) -> Lab:
        settings.setdefault("target", self._config.getoption("--lab-target"))
        if settings["target"] == "ovs":
            settings.setdefault("datapath", self._config.getoption("--lab-datapath"))
        try:
            self._require(settings["target"], settings.get("datapath", "auto"))
            self._in_use.append(self._take(fabric, settings))
        except ClosCastError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        return self._in_use[-1].lab

    def _require(self, target: str, datapath: str) -> None:
        if lacks := obstacles(target, datapath):
            reason = "no lab can start here: " + "; ".join(lacks)
            # BMv2 is in no distribution, so its absence alone is no failure.
            optional = target == "bmv2" and lacks == find_target(target).missing()
            if optional or self._config.getoption("--lab-skip"):
                pytest.skip(reason)
            raise ClosCastError(f"{reason} (--lab-skip skips such tests)")

    def _take(self, fabric: Fabric | str | Path, settings: dict[str, Any]) -> _Held:
        fabric = load_fabric(fabric)
        request = (fabric_document(fabric), settings)
        spare, self._spare = self._spare, None
        if spare and spare.request == request and spare.baseline and spare.baseline.restore():
            return spare
        if spare:
            self._discard(spare)
        lab = Lab(fabric, **settings)
        return _Held(lab, request, None if self._config.getoption("--lab-fresh") else Baseline(lab))

    def end_test(self) -> None:
        for held in self._in_use:
            if self._failed or self._spare or not held.baseline:
                self._discard(held)
            else:
                held.baseline.tidy()
                self._spare = held
        self._in_use, self._failed = [], False

    def keep(self, item: pytest.Item) -> list[Path]:
        """Save what explains a failure, before the labs go."""
        self._failed = bool(self._in_use)
        root = Path(self._config.getoption("--lab-keep") or self._folders.getbasetemp())
        name = re.sub(r"[^\w.-]+", "_", item.nodeid)[-60:]
        folders = [root / f"{name}-lab{n}" for n, _ in enumerate(self._in_use, 1)]
        for held, folder in zip(self._in_use, folders, strict=True):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            _save(held.lab, folder)
        return folders

    def close(self) -> None:
        for held in filter(None, [*self._in_use, self._spare]):
            held.close()
        self._closers.shutdown()

    def _discard(self, held: _Held) -> None:
        if held.lab._page:
            held.close()  # The next lab may want its port.
        else:
            self._closers.submit(held.close)


def _save(lab: Lab, folder: Path) -> None:
    for path in lab.directory.glob("*.*"):
        if path.suffix in (".out", ".err", ".log", ".json") and path.stat().st_size:
            shutil.copy(path, folder)
    for number, capture in enumerate(lab._captures, 1):
        capture._close()
        capture.save(folder / f"capture{number}.pcapng")
    for switch in lab.fabric.switches:
        with suppress(ClosCastError):
            lines = [*lab.flows(switch.name), *lab.group_entries(switch.name), ""]
            (folder / f"{lab.wiring.names[switch.name]}.flows").write_text("\n".join(lines))
