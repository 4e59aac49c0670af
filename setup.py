"""Finds the packages. pyproject.toml has the rest, but its discovery cannot rename a folder."""

from setuptools import find_packages, setup

# The wheel has one top-level name, because Ryu users keep a controller.py of their own.
FOLDERS = {
    "closcast": "closcast",
    "closcast.controller": "controller",
    "closcast.mininet_topos": "mininet_topos",
    "closcast.p4": "p4",
}
SUBPACKAGES = [f"{name}.{sub}" for name, path in FOLDERS.items() for sub in find_packages(path)]

setup(package_dir=FOLDERS, packages=[*FOLDERS, *SUBPACKAGES])
