"""The styles and scripts that ship in this package."""

from importlib.resources import files


def asset(*names: str) -> str:
    return "".join(files("closcast.report").joinpath(name).read_text("utf-8") for name in names)
