"""Fabrics and groups: what the network is, and who wants to hear what."""

from closcast.fabric.document import fabric_document, fabric_from_document
from closcast.fabric.failures import parse_down
from closcast.fabric.group import Group, check_group, parse_hosts
from closcast.fabric.groupfile import group_document, group_from_document, load_groups, write_groups
from closcast.fabric.load import load_fabric
from closcast.fabric.model import Fabric, Host, LearnedAddress, Link, Shape, Switch

__all__ = [
    "Fabric",
    "Group",
    "Host",
    "LearnedAddress",
    "Link",
    "Shape",
    "Switch",
    "check_group",
    "fabric_document",
    "fabric_from_document",
    "group_document",
    "group_from_document",
    "load_fabric",
    "load_groups",
    "parse_down",
    "parse_hosts",
    "write_groups",
]
