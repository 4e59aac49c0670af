"""`exact`: one rule for each group on each switch of its tree. It needs no label."""

from closcast.rules.request import Request
from closcast.rules.route import Route


def route(request: Request) -> Route:
    return request.on_tree(lambda switch: -1)
