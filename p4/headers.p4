// Packet formats, and the parser and deparser for them.

typedef bit<9> port_t;
typedef bit<48> mac_t;
typedef bit<32> address_t;
typedef bit<128> bitmap_t;  // Port 1 is the lowest bit.

const port_t CPU_PORT = 510;

const bit<16> IPV4 = 0x0800;
const bit<16> ARP = 0x0806;
const bit<16> VLAN = 0x8100;
const bit<16> OUTER_VLAN = 0x88a8;
const bit<16> TREE = 0x88b5;
const bit<8> TREE_VERSION = 1;
const bit<8> UDP = 17;

@controller_header("packet_in")
header packet_in_t {
    bit<16> port;
}

@controller_header("packet_out")
header packet_out_t {
    bit<16> port;
}

header ethernet_t {
    mac_t destination;
    mac_t source;
    bit<16> type;
}

// The `header` encoding, as closcast/rules/model/header.py defines it: a version, then this
// switch's part, which is a head, up to two bitmaps, and the part of each branch.
header tree_t {
    bit<8> version;
}

header head_t {
    bit<10> size;
    bit<4> width_less_one;
    bit<1> has_hosts;
    bit<1> has_branches;
}

header branch_t {
    varbit<4096> part;
}

// A table cannot supply a header of variable size, so a pushed one is made of pieces: one for each
// set bit of its size.
#define EACH_PIECE(DO) DO(256) DO(128) DO(64) DO(32) DO(16) DO(8) DO(4) DO(2) DO(1)

#define DECLARE_PIECE(n) header piece##n##_t { bit<(8 * n)> bytes; }
EACH_PIECE(DECLARE_PIECE)

header arp_t {
    bit<48> format;
    bit<16> operation;
    mac_t sender_mac;
    address_t sender;
}

header ipv4_t {
    bit<4> version;
    bit<4> words;
    bit<8> traffic_class;
    bit<16> length;
    bit<16> identification;
    bit<3> flags;
    bit<13> fragment_offset;
    bit<8> ttl;
    bit<8> protocol;
    bit<16> checksum;
    address_t source;
    address_t destination;
}

header ipv4_options_t {
    varbit<320> options;
}

header udp_t {
    bit<16> source_port;
    bit<16> destination_port;
    bit<16> length;
    bit<16> checksum;
}

#define PIECE_FIELD(n) piece##n##_t piece##n;

struct headers_t {
    packet_in_t packet_in;
    packet_out_t packet_out;
    ethernet_t ethernet;
    tree_t tree;
    head_t head;            // Read, and never sent on.
    branch_t[64] branches;  // Likewise.
    branch_t branch;        // The one of them that this copy carries.
    EACH_PIECE(PIECE_FIELD)
    arp_t arp;
    ipv4_t ipv4;
    ipv4_options_t ipv4_options;
    udp_t udp;
}

// What an action asks to have rewritten.
struct rewrite_t {
    bit<1> relabel;
    mac_t source;           // The new source MAC, if `relabel` is set.
    address_t destination;  // The new IPv4 destination, unless zero.
}

const bit<8> KEPT_IN_CLONES = 1;

struct metadata_t {
    @field_list(KEPT_IN_CLONES)
    port_t in_port;  // A clone loses the standard metadata, and with it the ingress port.
    address_t source;  // Of IPv4, or of the sender of ARP.
    bitmap_t hosts;
    bitmap_t branches;
    rewrite_t rewrite;
}

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta,
             inout standard_metadata_t std) {
    bit<8> width;    // Of each bitmap, in bytes.
    bit<10> unread;  // Bytes of this switch's part.

    state start {
        transition select(std.ingress_port) {
            CPU_PORT: from_controller;
            default: ethernet;
        }
    }

    state from_controller {
        packet.extract(hdr.packet_out);
        transition accept;
    }

    state ethernet {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.type) {
            IPV4: ipv4;
            ARP: arp;
            TREE: tree;
            default: accept;
        }
    }

    state tree {
        packet.extract(hdr.tree);
        packet.extract(hdr.head);
        width = (bit<8>)hdr.head.width_less_one + 1;
        unread = hdr.head.size - 2;
        meta.hosts = 0;
        meta.branches = 0;
        transition select(hdr.tree.version, hdr.head.has_hosts) {
            (TREE_VERSION, 1): hosts_bitmap;
            (TREE_VERSION, 0): branches_bitmap;
        }
    }

    // Looking ahead by a full bitmap is safe, since an IPv4 header follows.
    state hosts_bitmap {
        meta.hosts = packet.lookahead<bitmap_t>() >> (128 - 8 * width);
        packet.advance(8 * (bit<32>)width);
        unread = unread - (bit<10>)width;
        transition select(hdr.head.has_branches) {
            1: branches_bitmap;
            0: accept;
        }
    }

    state branches_bitmap {
        meta.branches = packet.lookahead<bitmap_t>() >> (128 - 8 * width);
        packet.advance(8 * (bit<32>)width);
        unread = unread - (bit<10>)width;
        transition branch;
    }

    state branch {
        bit<10> size = packet.lookahead<bit<16>>()[15:6];
        packet.extract(hdr.branches.next, 8 * (bit<32>)size);
        unread = unread - size;
        transition select(unread) {
            0: accept;
            default: branch;
        }
    }

    state arp {
        packet.extract(hdr.arp);
        meta.source = hdr.arp.sender;
        transition accept;
    }

    state ipv4 {
        packet.extract(hdr.ipv4);
        meta.source = hdr.ipv4.source;
        transition select(hdr.ipv4.words) {
            5: transport;
            6..15: ipv4_options;
        }
    }

    state ipv4_options {
        packet.extract(hdr.ipv4_options, 32 * (bit<32>)(hdr.ipv4.words - 5));
        transition transport;
    }

    // UDP is read only for its checksum, which covers the destination address.
    state transport {
        transition select(hdr.ipv4.protocol, hdr.ipv4.fragment_offset) {
            (UDP, 0): udp;
            default: accept;
        }
    }

    state udp {
        packet.extract(hdr.udp);
        transition accept;
    }
}

#define EMIT_PIECE(n) packet.emit(hdr.piece##n);

control Deparse(packet_out packet, in headers_t hdr) {
    apply {
        packet.emit(hdr.packet_in);
        packet.emit(hdr.ethernet);
        packet.emit(hdr.tree);
        packet.emit(hdr.branch);
        EACH_PIECE(EMIT_PIECE)
        packet.emit(hdr.arp);
        packet.emit(hdr.ipv4);
        packet.emit(hdr.ipv4_options);
        packet.emit(hdr.udp);
    }
}
