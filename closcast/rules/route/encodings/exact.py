"""`exact`: one rule for each group on each switch of its tree. It needs no label."""

from closcast.rules.model.route import Route
from closcast.rules.route.request import Request


def route(request: Request) -> Route:
    return request.on_tree(lambda switch: -1)
