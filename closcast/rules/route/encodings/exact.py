"""`exact`: one rule for each group on each switch of its tree.

That is all that can be done on switches without the static rules for bitmaps, whatever the prices.
"""

from closcast.rules.model.route import Route
from closcast.rules.route.request import Request


def route(request: Request) -> Route:
    return request.on_tree(request.price)
