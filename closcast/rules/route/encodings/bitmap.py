"""`bitmap`: leaves hold no entry for any group, since that is where tables run out.

The switch above a leaf writes the leaf's receivers into the packet. A leaf gets an entry only
where nothing else works: for transit, for a gate by port, or when the way up misses the tree.
"""

from closcast.rules.model.route import Route
from closcast.rules.route.request import Request

_LAST_RESORT = 1e6


def route(request: Request) -> Route:
    usual, hosts = request.price, request.layout.host_links

    def price(switch: int) -> float:
        return usual(switch) + (_LAST_RESORT if hosts[switch] else 0)

    return request.on_tree(price)
