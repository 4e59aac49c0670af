"""Fabrics and groups: what the network is, and who wants to hear what."""

from closcast.fabric.group import Group
from closcast.fabric.model import Fabric, Host, Link, Shape, Switch

__all__ = ["Fabric", "Group", "Host", "Link", "Shape", "Switch"]
