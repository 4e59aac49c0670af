"""Pictures of a fabric: a page with its tables and groups, live or as a file, and a tree as SVG."""

from closcast.report.page import check_report, live_page, write_report
from closcast.report.svg import write_svg

__all__ = ["check_report", "live_page", "write_report", "write_svg"]
