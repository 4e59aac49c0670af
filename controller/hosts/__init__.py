"""The daemon's own frames: ARP, IGMP and LLDP."""
