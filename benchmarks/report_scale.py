"""The page at datacenter scale: how long a report takes to write, and how quick it is to use.

    python benchmarks/report_scale.py [GROUPS] [FILE]

It drives headless Chromium, with the tests' own driver. FILE keeps the report.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from report.browser import start_browser

from closcast import load_fabric, plan
from closcast.fabric.workload import tenant_groups
from closcast.report import write_report
from closcast.report.listing import Listing, SearchListing, node_listing
from closcast.report.views import overview


@contextmanager
def timed(label: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    print(f"| {label} | {time.perf_counter() - start:.2f} s |", flush=True)


def main(count: int, folder: Path, path: Path) -> None:
    fabric = load_fabric("fattree:k=48")
    planner = plan(fabric, tenant_groups(fabric, count), flow_budget=1000).planner
    print("| what | time |\n|---|---|")
    known = ""
    listing: Listing
    for which in "the first", "each later":
        with timed(f"{which} overview for the live page, with its list of groups"):
            known = (overview(planner, known)["fabric"] or {"id": known})["id"]
            (listing := SearchListing()).sift(planner, planner.groups)
            listing.pages(planner)
    for kind, node in ("host", "h1"), ("switch", "agg1"):
        with timed(f"the lists of a picked {kind}"):
            (listing := node_listing(fabric, node)).sift(planner, planner.groups)
            listing.pages(planner)
    with timed("write the report"):
        write_report(path, planner)
    last = f"g{count}"
    with closing(start_browser(folder)) as browser:
        with timed(f"open its {path.stat().st_size / 1e6:.1f} MB"):
            browser.open(path.as_uri())
        with timed("search for a group"):
            browser.search(last)
            browser.until(lambda: len(browser.texts("#results .group")) == 1)
        with timed("pick it"):
            browser.click("#results .group", last)
            browser.until(lambda: browser.texts(".cell.tree"))
        with timed("list a host's groups, the first time"):
            browser.click("#group-detail .name")
            browser.until(lambda: browser.texts("#sends .group"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        kept = Path(sys.argv[2]).resolve() if sys.argv[2:] else Path(scratch, "report.html")
        main(int(sys.argv[1]) if sys.argv[1:] else 100_000, Path(scratch), kept)
