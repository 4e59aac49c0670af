"""Fabrics and groups: what the network is, and who wants to hear what."""

from closcast.fabric.failures import parse_down
from closcast.fabric.group import Group
from closcast.fabric.load import load_fabric
from closcast.fabric.model import Fabric, Host, Link, Shape, Switch

__all__ = ["Fabric", "Group", "Host", "Link", "Shape", "Switch", "load_fabric", "parse_down"]
