"""Pictures of a fabric: a page with its tables and groups, live or as a file, and a tree as SVG."""

from closcast.report.listing import listing as list_groups
from closcast.report.page import check_report, live_page, write_report
from closcast.report.svg import write_svg
from closcast.report.views import group_view, overview

__all__ = [
    "check_report",
    "group_view",
    "list_groups",
    "live_page",
    "overview",
    "write_report",
    "write_svg",
]
