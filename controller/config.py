"""Everything that `serve` was told, and the files that it names."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from closcast.errors import InputError
from closcast.fabric import Fabric, Group, load_fabric, load_groups
from closcast.fabric.reading import read_text
from closcast.rules.options import Options

from .settings import DaemonSettings
from .state.default import default_file, make_folder

_LAST_GROUP_ID = 0xFFFFFF00

Files = tuple[Fabric | None, list[Group]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Config:
    fabric: str | None
    options: Options
    settings: DaemonSettings
    listen: str
    api: Sequence[str]
    state: str | None
    """A file or a URL. None: nothing is kept."""
    groups: Path | None
    apps: Sequence[str]
    token_file: Path | None
    tls_key: Path | None
    tls_cert: Path | None
    tls_ca: Path | None
    target: str
    p4runtime: Path | None
    state_is_default: bool = False

    def __post_init__(self) -> None:
        p4 = self.target == "p4runtime"
        needs_fabric = {
            "--groups": self.groups,
            "--multicast-only": self.options.multicast_only,
            "--dry-run": self.settings.dry_run,
            "--target p4runtime": p4,
        }
        for flag, given in needs_fabric.items():
            if given and self.fabric is None:
                raise InputError(f"{flag} does not go with discovery: give a FABRIC")
        for name, value in asdict(self.settings).items():
            if isinstance(value, float) and math.isnan(value):
                raise InputError(f"--{name.replace('_', '-')} needs a number of seconds")
        if p4 != (self.p4runtime is not None):
            raise InputError("--target p4runtime and --p4runtime FILE go together")
        if p4 and (self.settings.dry_run or self.apps):
            raise InputError("--dry-run and --app are for OpenFlow switches only")
        if p4 and (self.tls_key or self.tls_cert or self.tls_ca):
            raise InputError(f"the --tls flags are for OpenFlow: give `tls` in {self.p4runtime}")
        if self.settings.dry_run and self.apps:
            raise InputError("--dry-run writes nothing, which it cannot promise of an --app")
        if not p4 and self.options.encoding == "header":
            raise InputError("OpenFlow cannot run the header encoding: use --target p4runtime")
        if self.options.first_group_id + self.settings.group_id_count - 1 > _LAST_GROUP_ID:
            raise InputError(f"--group-id-count goes past the last group id, {_LAST_GROUP_ID}")

    def with_default_state(self) -> Config:
        file = default_file(self.fabric, self.listen, self.api, self.p4runtime)
        if not self.settings.dry_run:
            make_folder(file.parent)
        return replace(self, state=str(file), state_is_default=True)

    def read_files(self) -> Files:
        if self.fabric is None:
            return None, []
        given = load_fabric(self.fabric)
        # What the switches run is a matter of the target, whatever the file says.
        switches = [replace(s, programmable=self.target == "p4runtime") for s in given.switches]
        fabric = Fabric(switches, given.hosts, given.links, given.shape)
        return fabric, load_groups(self.groups, fabric) if self.groups else []

    def token(self) -> str | None:
        if self.token_file is None:
            return os.environ.get("CLOSCAST_TOKEN") or None
        token = read_text(str(self.token_file), 4096).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise InputError(f"{self.token_file} must hold a token: one line of ASCII")
        return token
