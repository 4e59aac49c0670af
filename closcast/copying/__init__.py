"""`closcast push`: a file or a folder, from rank 0 to every host of a job."""

from closcast.copying.meeting import push
from closcast.copying.report import PushError, PushReport

__all__ = ["PushError", "PushReport", "push"]
