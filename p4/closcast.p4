// closcast's data plane, for the v1model architecture.
//
// Ingress decides where copies go. It runs the planner's rules from two tables, or, for a packet
// that carries its tree in a header, offers a copy to every port. Egress then decides about each
// copy alone: whether it leaves at all, and with which label, address and header. That is how a
// bitmap is decoded with no entry for each port set: a copy looks at its own bit.
//
// controller/p4runtime fills the tables. After a change here, run `make -C p4`.

#include <core.p4>
#include <v1model.p4>

#include "headers.p4"

const bit<32> RULES = 2000;
const bit<32> TREATMENTS = 65535;

// The multicast group that holds every port.
const bit<16> ALL_PORTS = 1;

// A checksum, after the address that it covers has changed (RFC 1624).
bit<16> adjusted(in bit<16> checksum, in address_t before, in address_t after) {
    bit<32> sum = (bit<32>)~checksum
        + (~before >> 16) + (~before & 0xffff)
        + (after >> 16) + (after & 0xffff);
    sum = (sum & 0xffff) + (sum >> 16);
    return ~(bit<16>)(sum + (sum >> 16));
}

// The number of set bits: summed in pairs, then nibbles, then bytes.
bit<8> ones(in bitmap_t bitmap) {
    bitmap_t sums = bitmap - ((bitmap >> 1) & 0x55555555555555555555555555555555);
    sums = (sums & 0x33333333333333333333333333333333)
        + ((sums >> 2) & 0x33333333333333333333333333333333);
    sums = (sums + (sums >> 4)) & 0x0f0f0f0f0f0f0f0f0f0f0f0f0f0f0f0f;
    return (sums * 0x01010101010101010101010101010101)[127:120];
}

control Rewrite(inout headers_t hdr, in rewrite_t to) {
    apply {
        if (to.relabel == 1) {
            hdr.ethernet.source = to.source;
        }
        if (to.destination != 0 && hdr.ipv4.isValid()) {
            // In UDP, zero means that there is no checksum, and all ones stands for zero.
            if (hdr.udp.isValid() && hdr.udp.checksum != 0) {
                hdr.udp.checksum = adjusted(hdr.udp.checksum, hdr.ipv4.destination, to.destination);
                if (hdr.udp.checksum == 0) {
                    hdr.udp.checksum = 0xffff;
                }
            }
            hdr.ipv4.checksum = adjusted(hdr.ipv4.checksum, hdr.ipv4.destination, to.destination);
            hdr.ipv4.destination = to.destination;
            hdr.ethernet.destination = 0x01005e000000 | (mac_t)to.destination[22:0];
        }
    }
}

#define RULE_KEY                                                \
    std.ingress_port: ternary @name("in_port");                 \
    hdr.ethernet.type: ternary @name("eth_type");               \
    hdr.ethernet.source: ternary @name("eth_src");              \
    hdr.ipv4.protocol: ternary @name("ip_proto");               \
    meta.source: ternary @name("ip_src");                       \
    hdr.ipv4.destination: ternary @name("ip_dst");              \
    hdr.ethernet.destination: ternary @name("eth_dst");

control Route(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    bit<32> clone_session = 0;

    // The controller weighs each group by the bytes that its rules have matched.
    direct_counter(CounterType.bytes) bytes0;
    direct_counter(CounterType.bytes) bytes1;

    action drop() {
        mark_to_drop(std);
    }

    // Unicast, and a trap to the controller.
    action forward(port_t port) {
        std.egress_spec = port;
    }

    action replicate(bit<16> group) {
        std.mcast_grp = group;
    }

    // Continue in the second table. A packet has only one multicast group, so the copies that this
    // rule sends first, if any, come from a clone session.
    action go_on(bit<16> session, bit<1> relabel, mac_t source, address_t destination) {
        clone_session = (bit<32>)session;
        meta.rewrite = {relabel, source, destination};
    }

    table rules0 {
        key = { RULE_KEY }
        actions = { drop; forward; replicate; go_on; }
        const default_action = drop;
        counters = bytes0;
        size = RULES;
    }

    table rules1 {
        key = { RULE_KEY }
        actions = { drop; forward; replicate; }
        const default_action = drop;
        counters = bytes1;
        size = RULES;
    }

    // The ports that lead to other switches. A header from anywhere else is forged.
    table switch_ports {
        key = { std.ingress_port: exact @name("port"); }
        actions = { NoAction; }
        size = 512;
    }

    apply {
        meta.in_port = std.ingress_port;
        mark_to_drop(std);
        if (std.parser_error != error.NoError) {
            return;
        }
        if (hdr.packet_out.isValid()) {
            forward((port_t)hdr.packet_out.port);
        } else if (hdr.tree.isValid()) {
            if (switch_ports.apply().hit) {
                replicate(ALL_PORTS);
            }
        } else if (hdr.ethernet.type != VLAN && hdr.ethernet.type != OUTER_VLAN) {
            switch (rules0.apply().action_run) {
                go_on: {
                    if (clone_session != 0) {
                        clone_preserving_field_list(CloneType.I2E, clone_session, KEPT_IN_CLONES);
                    }
                    Rewrite.apply(hdr, meta.rewrite);
                    rules1.apply();
                }
            }
        }
    }
}

// One copy of a packet that carries its tree: a host gets the ordinary packet, a switch its own
// branch, and any other port nothing.
control FollowTree(inout headers_t hdr, in metadata_t meta, inout standard_metadata_t std) {
    apply {
        bitmap_t port = (bitmap_t)1 << (bit<8>)(std.egress_port - 1);
        if (meta.hosts & port != 0) {
            hdr.tree.setInvalid();
            hdr.ethernet.type = IPV4;
        } else if (meta.branches & port != 0) {
            bit<8> earlier = ones(meta.branches & (port - 1));
            hdr.branch = hdr.branches[earlier];
        } else {
            mark_to_drop(std);
        }
    }
}

#define PIECE_PARAMETER(n) , bit<(8 * n)> piece##n
#define SET_PIECE(n) hdr.piece##n = {piece##n};
#define DROP_SPARE_PIECE(n) if (pushed_bytes & n == 0) { hdr.piece##n.setInvalid(); }

// One copy made by a rule. Its replica id names its treatment, and 0 is a plain copy.
control Treat(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    bool wanted = false;
    bit<9> pushed_bytes = 0;

    // An ordinary output, which never goes back where the packet came from.
    action send(bit<1> relabel, mac_t source, address_t destination) {
        wanted = std.egress_port != meta.in_port;
        meta.rewrite = {relabel, source, destination};
    }

    // An output to the ingress port: offered to every port, and kept by that one.
    action reflect(bit<1> relabel, mac_t source, address_t destination) {
        wanted = std.egress_port == meta.in_port;
        meta.rewrite = {relabel, source, destination};
    }

    // One port of a bitmap in the source MAC.
    action decode(bit<1> relabel, mac_t source, address_t destination, bit<24> mask) {
        wanted = hdr.ethernet.source[23:0] & mask == mask;
        meta.rewrite = {relabel, source, destination};
    }

    // An ordinary output that carries a tree from here on.
    action push(bit<1> relabel, mac_t source, address_t destination, bit<9> size
                EACH_PIECE(PIECE_PARAMETER)) {
        send(relabel, source, destination);
        hdr.ethernet.type = TREE;
        pushed_bytes = size;
        EACH_PIECE(SET_PIECE)
    }

    table treatments {
        key = { std.egress_rid: exact @name("replica"); }
        actions = { send; reflect; decode; push; }
        const default_action = send(0, 0, 0);
        size = TREATMENTS;
    }

    // The addresses behind each host port. All senders of a group share a bitmap, so it may name
    // the sender's own port.
    table own_ports {
        key = {
            std.egress_port: exact @name("port");
            hdr.ipv4.source: exact @name("address");
        }
        actions = { NoAction; }
        size = 32768;
    }

    apply {
        switch (treatments.apply().action_run) {
            decode: {
                if (own_ports.apply().hit) {
                    wanted = false;
                }
            }
            push: {
                EACH_PIECE(DROP_SPARE_PIECE)
            }
        }
        if (wanted) {
            Rewrite.apply(hdr, meta.rewrite);
        } else {
            mark_to_drop(std);
        }
    }
}

control Finish(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        if (hdr.tree.isValid()) {
            FollowTree.apply(hdr, meta, std);
        } else {
            Treat.apply(hdr, meta, std);
        }
        if (std.egress_port == CPU_PORT) {
            hdr.packet_in = {(bit<16>)meta.in_port};
        }
    }
}

// Checksums are adjusted where an address changes, and otherwise left as they came.
control KeepChecksums(inout headers_t hdr, inout metadata_t meta) {
    apply {}
}

// The version is a digest of the source, which shows when the compiler's output is out of date.
#define QUOTE(text) #text
#define QUOTE_VALUE(name) QUOTE(name)

@pkginfo(name="closcast", version=QUOTE_VALUE(SOURCE_DIGEST))
V1Switch(Parse(), KeepChecksums(), Route(), Finish(), KeepChecksums(), Deparse()) main;
