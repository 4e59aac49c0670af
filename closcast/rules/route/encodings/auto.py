"""`auto`: an entry wherever it saves more traffic than its price, and labels elsewhere."""

from closcast.rules.model.route import Route
from closcast.rules.route.encodings import header
from closcast.rules.route.fanout import fan_out
from closcast.rules.route.request import Request


def route(request: Request) -> Route:
    price = request.price

    def burden(route: Route) -> float:
        return route.cost + sum(price(switch) * len(rules) for switch, rules in route.rules.items())

    previous = request.previous
    if previous and previous.at_ingress and (kept := header.carried(request)):
        return kept
    tabled = fan_out(request, price) or request.on_tree(price)
    programmable = request.layout.programmable
    if request.previous or not programmable or burden(tabled) == tabled.cost - tabled.waste:
        return tabled
    carried = header.carried(request)
    return carried if carried and burden(carried) < burden(tabled) else tabled
