"""`auto`: an entry wherever it saves more traffic than its price, and labels elsewhere."""

from closcast.rules.model.route import Route
from closcast.rules.route.encodings import header
from closcast.rules.route.request import Request


def route(request: Request) -> Route:
    price, previous = request.price, request.previous
    if not request.layout.programmable:
        return request.on_tree(price)

    def burden(route: Route) -> float:
        return route.cost + sum(price(switch) * count for switch, count in route.entries.items())

    if previous and previous.encoding == "header" and (kept := header.carried(request)):
        return kept
    tabled = request.on_tree(price)
    is_ideal = burden(tabled) == tabled.cost - tabled.waste
    if previous or is_ideal or not all(map(request.spans, request.parts())):
        return tabled
    carried = header.carried(request)
    return carried if carried and burden(carried) < burden(tabled) else tabled
