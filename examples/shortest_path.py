"""An os-ken application that routes unicast over shortest paths, beside closcast's multicast.

closcast serve fabric.yaml --multicast-only --app examples/shortest_path.py
"""

import networkx as nx
from os_ken.base.app_manager import OSKenApp
from os_ken.controller.handler import set_ev_cls
from os_ken.topology import event
from os_ken.topology.api import get_host, get_link, get_switch

CHANGES = [
    event.EventSwitchEnter,
    event.EventSwitchReconnected,
    event.EventLinkAdd,
    event.EventLinkDelete,
    event.EventHostAdd,
    event.EventHostMove,
]


class ShortestPath(OSKenApp):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.routes = {}

    @set_ev_cls(CHANGES)
    def reroute(self, _):
        datapaths = {switch.dp.id: switch.dp for switch in get_switch(self)}
        graph = nx.DiGraph()
        for link in get_link(self):
            graph.add_edge(link.src.dpid, link.dst.dpid, port=link.src.port_no)
        for host in get_host(self):
            graph.add_edge(host.port.dpid, host.mac, port=host.port.port_no)
            for node, path in nx.shortest_path(graph, target=host.mac).items():
                if node in datapaths:
                    self.route(datapaths[node], host, graph.edges[node, path[1]]["port"])

    def route(self, datapath, host, port):
        if self.routes.get((datapath, host.mac)) == port:
            return
        self.routes[datapath, host.mac] = port
        ofp, parser = datapath.ofproto, datapath.ofproto_parser
        output = parser.OFPInstructionActions(
            ofp.OFPIT_APPLY_ACTIONS, [parser.OFPActionOutput(port)]
        )
        # An ARP request goes straight to the host that it asks for, so nothing is flooded.
        asking = [parser.OFPMatch(eth_type=0x0806, arp_tpa=ip) for ip in host.ipv4]
        for match in [parser.OFPMatch(eth_dst=host.mac), *asking]:
            datapath.send_msg(
                parser.OFPFlowMod(datapath, priority=1, match=match, instructions=[output])
            )
