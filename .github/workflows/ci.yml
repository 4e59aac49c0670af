# Untested on GitHub's runners. The scripts that it calls are tested on Debian 12.
name: ci

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # pip cannot install from a shallow clone's URL
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Allow the unprivileged namespaces that Ubuntu 24.04 blocks
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Load the modules that a lab cannot load from inside its namespaces
        run: sudo modprobe -a tun ifb sch_tbf sch_ingress cls_u32 act_mirred cls_bpf nf_tables bridge
      - run: PYTHON=python3 .ci/run
      - run: .ci/installs python3
