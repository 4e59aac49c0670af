"""Flags of `serve` that do not go together."""

import pytest
from click.testing import CliRunner

from closcast.cli.main import main


@pytest.mark.parametrize("flag", ["--tls-key", "--tls-cert", "--tls-ca"])
def test_openflows_tls_flags_are_refused_for_p4runtime(flag):
    p4 = ["--target=p4runtime", "--p4runtime=switches.yaml"]
    result = CliRunner().invoke(main, ["serve", "absent.yaml", *p4, f"{flag}=some.pem"])
    assert result.exit_code == 2
    assert "give `tls` in switches.yaml" in result.output
