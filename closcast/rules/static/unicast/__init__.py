"""Unicast routes in few rules: by destination address alone, so that any switch can run them.

`paths` decides where each switch sends each leaf's traffic, `addresses` finds the masks that tell
leaves and uplinks apart, `tables` writes the fewest rules for both, and `steps` orders a change.
`delivery` ends the routes at the hosts' MACs, and `stations` adds the few MAC addresses that no
such route leads to.
"""

from closcast.rules.static.unicast.steps import unicast_steps
from closcast.rules.static.unicast.tables import unicast_rules

__all__ = ["unicast_rules", "unicast_steps"]
