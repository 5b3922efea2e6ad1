"""Run FFmpeg in a child process, so that a crash or hang on a corrupt recording is isolated.

The watchdog counts CPU time since its last reset. Unlike a wall-clock timeout, it never
mistakes slow storage or a loaded machine for a hang.
"""

import atexit
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from multiprocessing.connection import Connection, Pipe
from typing import Any

from penwatch.errors import PenwatchError

HANG_TIMEOUT_S = 30.0
MAX_MEMORY_BYTES = 3 << 30
SINGLE_THREAD_ENV = {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
MALLOC_ENV = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}
"""Stops glibc from unmapping each freed frame, which the kernel would zero again for the next."""
CRASH_SIGNALS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL}


class CrashError(Exception):
    """A recording crashed or hung the child. The message is stored as a `coverage` reason."""


class KilledError(PenwatchError):
    """The child was killed externally, so the recording is not at fault."""


def call_isolated[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call the module-level `function` in the child process, starting one if none is running."""
    return _child.call(function, arguments)


class IsolatedObject:
    """A proxy for `factory(*arguments)` in the child, instantiated again if the child dies."""

    def __init__(self, factory: Callable[..., Any], *arguments: Any) -> None:
        self._object_id, self._factory = next(_object_ids), partial(factory, *arguments)
        self._host_process: object = None

    def call(self, method: str, *arguments: Any) -> Any:
        factory = None if self._is_instantiated else self._factory
        try:
            return call_isolated(_call_hosted_object, self._object_id, factory, method, *arguments)
        finally:
            self._host_process = _child.process

    def close(self) -> None:
        if self._is_instantiated:
            self._host_process = None
            with suppress(CrashError, KilledError):
                call_isolated(_close_hosted_object, self._object_id)

    @property
    def _is_instantiated(self) -> bool:
        return self._host_process is not None and self._host_process is _child.process


def restart_child() -> None:
    """Stop the child. The next call starts a new one with the current environment."""
    _child.stop()


def reset_watchdog() -> None:
    """Allow the child `HANG_TIMEOUT_S` more seconds of CPU time. Do nothing in other processes."""
    if _hosted_objects is not None:
        signal.setitimer(signal.ITIMER_PROF, HANG_TIMEOUT_S)


@contextmanager
def pause_watchdog() -> Iterator[None]:
    """Suspend the watchdog during work outside FFmpeg, such as fetching or inflating a file."""
    remaining_s = 0.0 if _hosted_objects is None else signal.setitimer(signal.ITIMER_PROF, 0)[0]
    try:
        yield
    finally:
        if remaining_s:
            signal.setitimer(signal.ITIMER_PROF, remaining_s)


class _ChildProcess:
    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        with self._lock:
            if not self.process:
                self._start()
            try:
                self._pipe.send((function, arguments))
                result, error = self._pipe.recv()
            except EOFError, OSError:
                raise self._collect_exit_error() from None
            except BaseException:
                self.stop()  # Otherwise the next call would receive this call's response.
                raise
        if error:
            raise error
        return result

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def _start(self) -> None:
        """Spawn the child. Unlike `multiprocessing`, this does not re-import the main script."""
        self._pipe, child_end = Pipe()
        path_env = {"PYTHONPATH": os.pathsep.join(sys.path)}
        with child_end:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as m; m.serve_requests()"],
                stdin=child_end.fileno(),
                env=os.environ | SINGLE_THREAD_ENV | MALLOC_ENV | path_env,
            )

    def _collect_exit_error(self) -> Exception:
        assert self.process
        exit_code, self.process = self.process.wait(), None
        if -exit_code == signal.SIGPROF:
            return CrashError("it hangs the decoder")
        if -exit_code in CRASH_SIGNALS:
            return CrashError("it crashes the decoder")
        return KilledError(f"The decoder was killed ({exit_code=}). Check memory, then rerun.")


_child = _ChildProcess()
atexit.register(restart_child)
_object_ids = count()
_hosted_objects: dict[int, Any] | None = None
"""The instances behind `IsolatedObject`s, by id. None outside the child."""


def serve_requests() -> None:
    """Run the child's request loop until the parent closes the pipe."""
    import resource

    global _hosted_objects
    _hosted_objects = {}
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # The hard limit is already lower.
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    pipe = Connection(0)
    with suppress(EOFError, OSError):
        while True:
            pipe.send(_handle_request(*pipe.recv()))


def _handle_request(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, Any]:
    reset_watchdog()
    try:
        return function(*arguments), None
    except Exception as error:
        if not isinstance(error, PenwatchError | StopIteration):
            error.add_note(traceback.format_exc())
        return None, error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _call_hosted_object(object_id: int, factory: Any, method: str, *arguments: Any) -> Any:
    assert _hosted_objects is not None
    if factory:
        _hosted_objects[object_id] = factory()
    return getattr(_hosted_objects[object_id], method)(*arguments)


def _close_hosted_object(object_id: int) -> None:
    if _hosted_objects and object_id in _hosted_objects:
        _hosted_objects.pop(object_id).close()
