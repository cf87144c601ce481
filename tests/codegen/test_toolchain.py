"""Compilers, the kernel cache, and processes."""

import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import graphops as go
from graphops.backend import CCompiler
from graphops_codegen.cpu.pool import MAX_IDLE_BLOCKS, Pool

SCRIPT = """
import numpy as np, graphops as go
def run():
    out = go.run_op("norm", {"X": np.tile(np.float32([3, 4]), (200_000, 1))})["Out"]
    assert np.allclose(out, [0.6, 0.8])
run()
"""


@pytest.fixture
def python(tmp_path):
    def run(code=SCRIPT, **variables):
        environment = os.environ | {"GRAPHOPS_CACHE": str(tmp_path / "cache")} | variables
        options = {"env": environment, "capture_output": True, "text": True, "timeout": 120}
        done = subprocess.run([sys.executable, "-c", code], **options)
        assert done.returncode == 0, done.stderr
        return done

    return run


def test_the_cache_is_private_shared_between_processes_and_repaired(python, tmp_path):
    wrapper, log = tmp_path / "cc", tmp_path / "log"
    wrapper.write_text(f'#!/bin/sh\necho >> "{log}"\nexec {os.environ.get("CC", "cc")} "$@"\n')
    wrapper.chmod(0o700)
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda _: python(CC=str(wrapper)), range(2)))
    folder = tmp_path / "cache" / "kernels"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700

    log.unlink()
    python(CC=str(wrapper))
    assert not log.exists()

    for binary in folder.glob("*.bin"):
        binary.write_bytes(binary.read_bytes()[:3000])
    python(CC=str(wrapper))
    assert log.exists()


def test_a_cache_that_others_can_write_is_refused(tmp_path, monkeypatch):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels").chmod(0o777)
    monkeypatch.setenv("GRAPHOPS_CACHE", str(tmp_path))
    with pytest.raises(go.GraphOpsError, match="other users can write"):
        go.CPUPlace()


@pytest.mark.parametrize(
    ("cc", "message"),
    [
        ("no-such-cc", "install gcc"),
        ("false", "failed"),
        ("env no-such-cc", "failed"),
        ("gcc '", "CC is .* not a command"),
        ("''", "not found"),
    ],
)
def test_an_explicit_cpu_place_needs_a_compiler(cc, message, monkeypatch):
    monkeypatch.setenv("CC", cc)
    with pytest.raises(go.GraphOpsError, match=message):
        go.CPUPlace()


@pytest.mark.parametrize(
    ("cc", "program"),
    [
        ("env gcc -O1", 2),
        ("env A=/bin/gcc mine -O1", 3),
        ("env -u A /opt/arm-linux-gcc-12 -O1", 4),
        ("env cc clang-17 @flags", 3),
        ("env -isystem include", 1),
    ],
)
def test_flags_go_after_the_compilers_name(cc, program, monkeypatch):
    monkeypatch.setenv("CC", cc)
    assert CCompiler.find("a test").flags == tuple(cc.split()[program:])


def test_ops_that_are_imported_directly_are_still_the_installed_ones(python):
    python(
        "from graphops_op_defs import convolution; from graphops._declare import registry as r; "
        "assert r.installed_ops() == r.all_ops()"
    )


def test_a_launcher_works_and_does_not_hide_a_new_compiler(python, tmp_path):
    compiler, log = tmp_path / "gcc", tmp_path / "log"
    for version in ("1", "22"):
        compiler.write_text(f'#!/bin/sh\necho {version} "$@" > "{log}"\nexec cc "$@"\n')
        compiler.chmod(0o700)
        python("import graphops; graphops.CPUPlace()", CC=f"nice -n 1 {compiler} -O0")
        words = log.read_text().split()
        assert words[0] == version and words.index("-O2") < words.index("-O0")


@pytest.mark.parametrize(("compiler", "calls"), [("gcc", [1, 1]), ("clang", [1, 0, 0])])
def test_gcc_takes_its_shortcuts_and_clang_is_offered_them_once(compiler, calls, python, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    wrapper, log = tmp_path / "cc", tmp_path / "log"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> "{log}"\nexec {compiler} "$@"\n')
    wrapper.chmod(0o700)
    python(CC=str(wrapper))
    assert [line.count("-fno-tree-vrp") for line in log.read_text().splitlines()] == calls


def test_without_a_compiler_the_default_place_warns_once_and_works(python):
    assert python(SCRIPT + "run()", CC="no-such-cc").stderr.count("install gcc or clang") == 1


def test_kernels_run_after_a_fork(python):
    fork = "import os\nif not os.fork():\n  run(); os._exit(0)\nassert os.wait()[1] == 0; run()"
    assert python(SCRIPT + fork, OMP_NUM_THREADS="3").returncode == 0


def test_names_never_reach_the_source(main, monkeypatch):
    place, seen = go.CPUPlace(), []
    monkeypatch.setattr(place, "compile", lambda graph: seen.append(place.source(graph)) or list)
    double = go.op(type="secret */", inputs="secret")(lambda x, *, secret="secret": x * 2)
    go.Executor(place).run(main, {"secret": [1]}, [double(go.data("secret", [1]))])
    assert "KERNEL(" in seen[0]
    assert "secret" not in seen[0]


def test_the_pool_reuses_memory_only_once_every_view_is_gone_and_is_bounded():
    pool = Pool()

    def take():
        return pool.empty((1000,), "uint8", 1000)

    view = take()[5:]
    address = view.ctypes.data - 5
    assert take().ctypes.data != address
    del view
    assert take().ctypes.data == address
    arrays = [take() for _ in range(2 * MAX_IDLE_BLOCKS)]
    del arrays
    assert sum(map(len, [pool._idle, *pool._returned.values()])) == MAX_IDLE_BLOCKS


def rerun(selection, **variables):
    """Run the other tests of this folder with another compiler."""
    here = Path(__file__).parent
    files = [here / f"test_{name}.py" for name in ("random_graphs", "scalars", "schedule")]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qxs",
        "-pno:cacheprovider",
        "-k",
        selection,
        *files,
    ]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


@pytest.mark.parametrize(
    "selection", ["three_ulps or a_nan_survives", pytest.param("", marks=pytest.mark.full)]
)
@pytest.mark.thorough
def test_clang(selection):
    if not shutil.which("clang"):
        pytest.skip("clang is not installed")
    rerun(selection, CC="clang")


@pytest.mark.full
def test_kernels_are_clean_under_the_sanitizers():
    found = subprocess.run(["gcc", "-print-file-name=libasan.so"], capture_output=True, text=True)
    rerun(
        "",
        CC="gcc -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all",
        LD_PRELOAD=found.stdout.strip(),
        ASAN_OPTIONS="detect_leaks=0",
    )
