"""Calls in progress: the thread that runs a group's collectives, and torch's handle on one."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Sequence
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import timedelta
from functools import partial
from itertools import product, starmap
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from numpy import may_share_memory
from torch import Tensor
from torch._C._autograd import _profiler_enabled
from torch._C._dynamo import eval_frame

from closcast.agent.arrays import Array
from closcast.torch.errors import BackendError, runtime_errors

T = TypeVar("T", bound=type)

# A DDP hook may wait for a collective inside a callback, so callbacks need threads of their own.
_callbacks = ThreadPoolExecutor(thread_name_prefix="closcast-callback")


def span(name: str) -> AbstractContextManager[object]:
    """An entry in the profiler's trace. One that another thread ended could crash the profiler."""
    if not _profiler_enabled():
        return nullcontext()
    return torch.profiler.record_function(f"closcast:{name}")


def never_compiled(cls: T) -> T:
    """Keeps `torch.compile` out of a class's methods, and out of all that they call.

    `torch.compiler.disable` would do, but it loads the compiler, which takes seconds.
    """
    skip = eval_frame._FrameAction.SKIP
    methods = list(filter(inspect.isfunction, vars(cls).values()))
    for method in (*methods, *map(inspect.unwrap, methods)):
        eval_frame.set_code_exec_strategy(
            method.__code__, eval_frame._FrameExecStrategy(skip, skip)
        )
    return cls


class _Errand(NamedTuple):
    run: Callable[[], object]
    arrays: Sequence[Array]
    future: Future[None]


class Worker:
    """Runs tasks one after the other, so that one of several steps keeps its place in the order.

    Python waits for an executor's threads before `atexit` could end the calls that they are in.
    """

    def __init__(self) -> None:
        self._tasks: SimpleQueue[_Errand | None] = SimpleQueue()
        self._running: dict[Future[None], Sequence[Array]] = {}
        self._thread = threading.Thread(target=self._serve, name="closcast-torch", daemon=True)
        self._thread.start()

    def submit(self, task: Callable[[], object], arrays: Sequence[Array] = ()) -> Future[None]:
        """Given the `arrays` that it touches, a task only starts a call, and returns its future.

        Two such calls on different memory may then run at once.
        """
        self._tasks.put(_Errand(task, arrays, future := Future[None]()))
        return future

    def join(self) -> None:
        """Finish the tasks that it has, and stop."""
        self._tasks.put(None)
        self._thread.join()

    def _serve(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        """A function of its own, so that an idle worker holds on to no tensor."""
        task = self._tasks.get()
        self._make_way(task.arrays if task else ())
        if not task:
            return False
        try:
            started = task.run()
        except Exception as error:
            task.future.set_exception(error)
            return True
        if isinstance(started, Future) and task.arrays:
            self._running[task.future] = task.arrays
            started.add_done_callback(partial(self._end, task.future))
        else:
            task.future.set_result(None)
        return True

    def _make_way(self, arrays: Sequence[Array]) -> None:
        running = list(self._running.copy().items())
        if (
            arrays
            and running
            and not any(starmap(may_share_memory, product(arrays, running[-1][1])))
        ):
            running.pop()
        futures.wait([future for future, _ in running])

    def _end(self, future: Future[None], call: Future[None]) -> None:
        if error := call.exception():
            future.set_exception(error)
        else:
            future.set_result(None)
        del self._running[future]


@never_compiled
class ClosCastWork(dist.Work):
    def __init__(self, done: Future[Any], result: Sequence[Tensor]) -> None:
        super().__init__()
        self._done, self._result = done, list(result)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout and not futures.wait([self._done], timeout.total_seconds()).done:
            raise BackendError(f"the call timed out: not done in {timeout.total_seconds():g} s")
        with span("wait"), runtime_errors():
            self._done.result()
        return True

    def is_completed(self) -> bool:
        return self._done.done()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        try:
            if self._done.done():
                self.wait()
        except Exception as error:
            return error
        return None

    def result(self) -> list[Tensor]:
        return self._result

    def source_rank(self) -> int:
        self.wait()
        return int(self._done.result())

    _source_rank = source_rank

    def get_future(self) -> Any:
        signal: torch.futures.Future[None] = torch.futures.Future()
        # DDP crashes on a future that `set_exception` ended, but not on one whose callback raised.
        future = signal.then(lambda _: self.wait() and self._result)

        def pass_on(_: object) -> None:
            with suppress(RuntimeError):  # Python is exiting, and takes no new callback.
                _callbacks.submit(signal.set_result, None)

        self._done.add_done_callback(pass_on)
        return future
