"""The machine's limits, as `peak.c` measures them."""

import json
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import numpy as np


def measure() -> dict:
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "peak"), Path(__file__).with_suffix(".c")
        flags = "-O2", "-march=native", "-ffp-contract=fast", "-fopenmp"
        compiler = shlex.split(os.environ.get("CC", "cc"))
        subprocess.run([*compiler, *flags, source, "-o", program], check=True)
        return json.loads(subprocess.check_output([program]))


def higher(a: dict, b: dict) -> dict:
    """Of two measurements, as other work can only lower a rate."""
    bandwidths = [*map(max, a["bandwidths"], b["bandwidths"])]
    return {"flops": max(a["flops"], b["flops"]), "bandwidths": bandwidths}


def share(peak: dict, seconds: float, flops: float, traffic: int) -> tuple[float, str]:
    """Of the limit that is nearer. The bandwidth is that over as many bytes as the case moves."""
    bandwidth = np.interp(traffic, *zip(*peak["bandwidths"]))
    return max((flops / peak["flops"] / seconds, "FMA"), (traffic / bandwidth / seconds, "memory"))
