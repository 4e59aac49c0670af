"""`closcast push`: a file or a folder, from rank 0 to every host of a job."""

from closcast.copying.report import PushError, PushReport
from closcast.copying.session import push

__all__ = ["PushError", "PushReport", "push"]
