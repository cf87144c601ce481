"""Benchmarks in which no real time counts."""

from graphops.testing._bench import roofline, timing


class Clock:
    """It moves by `step` at each reading, and whenever a test adds to `now`."""

    def __init__(self, monkeypatch, step):
        self.now, self.step = 0.0, step
        monkeypatch.setattr(timing, "perf_counter", self)
        monkeypatch.setattr(roofline, "COPY_BYTES", 1 << 20)

    def __call__(self):
        self.now += self.step
        return self.now
