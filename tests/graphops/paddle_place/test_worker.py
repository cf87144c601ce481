"""The process in which Paddle runs, with a toy in Paddle's stead."""

import os
import signal
import time

import pytest

from graphops._errors import Unsupported
from graphops._paddle.worker import Worker, WorkerFailed
from graphops.testing._calls.health import may_stick

TOY = """
import os, signal, time
from graphops._errors import Unsupported

class Toy:
    def __init__(self, name):
        self.pid = os.getpid
        self.crash = lambda: os.kill(os.getpid(), signal.SIGSEGV)
        self.exit = os._exit
        self.fail = lambda: {}[name]

    def decline(self):
        raise Unsupported("not this")

    def interrupt(self, caller):
        os.kill(caller, signal.SIGUSR1)
        time.sleep(3600)
"""


@pytest.fixture
def worker(folder, monkeypatch):
    (folder / "toy.py").write_text(TOY)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    return Worker("toy:Toy", "key", preload=True)


def test_only_a_process_that_may_be_spoilt_is_replaced(worker):
    pids = [worker.ask("pid")]
    with pytest.raises(Unsupported, match="not this"):
        worker.ask("decline")
    assert worker.ask("pid") == pids[0]
    for call, message in [
        (["crash"], "crashed with SIGSEGV"),
        (["exit", 3], "exited with status 3"),
        (["fail"], "KeyError: 'key'"),
    ]:
        with pytest.raises(WorkerFailed, match=message) as raised:
            worker.ask(*call)
        assert not may_stick(raised.value)
        pids.append(worker.ask("pid"))
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            worker.ask("interrupt", os.getpid())
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert len({*pids, worker.ask("pid")}) == 5
    assert not any(map(is_running, pids))


def test_a_call_that_hangs_does_not_outlive_its_caller(worker, python):
    done = python(
        "-c",
        "import os; from graphops._paddle.worker import Worker; "
        "w = Worker('toy:Toy', '', preload=False); "
        "print(w.ask('pid'), flush=True); w.ask('interrupt', os.getpid())",
    )
    assert done.returncode == -signal.SIGUSR1
    deadline = time.monotonic() + 30
    while is_running(int(done.stdout)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
