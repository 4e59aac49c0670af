"""Where do a group's packets go, and where after a link of its tree has failed?"""

from closcast.mininet_topos import Lab

RECEIVERS = ["h2", "h3", "h5"]


def send_and_show(lab: Lab, address: str) -> list[tuple[str, str]]:
    """Send ten datagrams from h1, and print the bytes on each link that they crossed."""
    sender = lab["h1"].socket()
    with lab.capture(address) as capture:
        for _ in range(10):
            sender.sendto(bytes(958), (address, 5000))
        for receiver in RECEIVERS:
            capture.wait(10, at=receiver)
    for (source, target), size in sorted(capture.link_bytes().items()):
        print(f"  {source:>6} -> {target:<6} {size:,} bytes")
    return list(capture.link_bytes())


with Lab("leafspine:spines=2,leaves=3,hosts=2", encoding="exact") as lab:
    address = lab.add_group("weights", RECEIVERS, senders=["h1"])
    print("The tree:")
    spine = next(target for _, target in send_and_show(lab, address) if target.startswith("spine"))

    lab.fail_link(spine, "leaf3")
    lab.wait_until(lambda: lab.client.status()["links"], "the daemon to notice")
    lab.client.wait_ready()
    print(f"Without {spine}-leaf3:")
    send_and_show(lab, address)
