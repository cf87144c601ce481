"""An object that lives in another process, which is replaced when it crashes.

A supervisor stands between the two. It forks the replacement, and ends a call that hangs once
the caller has gone.
"""

import os
import pkgutil
import signal
import subprocess
import sys
import threading
import traceback
import weakref
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any

from .._errors import GraphOpsError, PlaceError, Unsupported

_START, _STOP = "start", "stop"


class WorkerFailed(PlaceError, ValueError):
    """A ValueError, by which the checker knows that its own process is still sound."""


class Crashed(WorkerFailed):
    pass


class Worker:
    """Holds `factory(argument)`, where `factory` is a name such as `package.module:Class`.

    With `preload` the module is imported once, before the forks. No driver survives that.
    """

    def __init__(self, factory: str, argument: str, *, preload: bool) -> None:
        self._arguments = [factory, argument, *["preload"] * preload]
        self._lock = threading.Lock()
        self._owner: int | None = None
        self._child: Connection | None = None

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method. After any error but Unsupported, the next call gets a new process."""
        with self._lock:
            try:
                child = self._connected()
                child.send((method, arguments))
                return _answer(child)
            except Unsupported:
                raise
            except (EOFError, ConnectionError):
                raise Crashed(f"Paddle's process {self.stop()}") from None
            except BaseException:
                self.stop()
                raise

    def stop(self) -> str:
        """End the object's process, and say how it ended."""
        if self._child is None or self._owner != os.getpid():
            return "is not running"
        child, self._child = self._child, None
        with child:
            try:
                self._supervisor.send(_STOP)
                status = self._supervisor.recv()
            except (EOFError, ConnectionError):
                self._owner, status = None, self._dismiss()
        if status is not None and status < 0:
            return f"crashed with {signal.Signals(-status).name} ({signal.strsignal(-status)})"
        return f"exited with status {status}"

    def _connected(self) -> Connection:
        # A fork of this process must not talk over its parent.
        if self._owner != os.getpid():
            self._supervisor, theirs = Pipe()
            with theirs:
                # Without -P, a folder named `paddle` in the current one would be imported.
                start = f"from {__name__} import supervise; supervise()"
                command = [sys.executable, "-P", "-Wignore", "-c", start, str(theirs.fileno())]
                process = subprocess.Popen(
                    [*command, *self._arguments], pass_fds=[theirs.fileno()], process_group=0
                )
            self._dismiss = weakref.finalize(self, _dismiss, self._supervisor, process, os.getpid())
            self._owner, self._child = os.getpid(), None
        if self._child is None:
            self._child, theirs = Pipe()
            with theirs:
                self._supervisor.send(_START)
                send_handle(self._supervisor, theirs.fileno(), 0)
            _answer(self._child)
        return self._child


def _answer(child: Connection) -> Any:
    answer = child.recv()
    if isinstance(answer, GraphOpsError):
        raise answer
    return answer


def _dismiss(supervisor: Connection, process: subprocess.Popen[bytes], owner: int) -> int | None:
    if owner != os.getpid():
        return None
    # Closing is not enough while a fork of this process holds the pipe.
    with supervisor, suppress(OSError):
        supervisor.send(None)
    return process.wait()


def supervise() -> None:
    handle, factory, argument, *preload = sys.argv[1:]
    caller, child = Connection(int(handle)), 0
    if preload:
        # The child meets the same error, and reports it.
        with suppress(Exception):
            pkgutil.resolve_name(factory)
    with suppress(EOFError, ConnectionError):
        while request := caller.recv():
            if request == _STOP:
                status, child = _end(child), 0
                caller.send(status)
                continue
            with Connection(recv_handle(caller)) as pipe:
                if not (child := os.fork()):
                    try:
                        caller.close()
                        _serve(pipe, factory, argument)
                    finally:
                        os._exit(1)
    if child:
        _end(child)
    os._exit(0)


def _end(child: int) -> int:
    os.kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _serve(pipe: Connection, factory: str, argument: str) -> None:
    try:
        target = pkgutil.resolve_name(factory)(argument)
        pipe.send(None)
        while True:
            method, arguments = pipe.recv()
            try:
                pipe.send(getattr(target, method)(*arguments))
            except Unsupported as error:
                pipe.send(error)
    except GraphOpsError as error:
        pipe.send(error)
    except Exception as error:
        pipe.send(WorkerFailed(traceback.format_exception_only(error)[-1].strip()))
