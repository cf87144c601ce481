"""Kernels keep subnormals and round to nearest, whatever mode their caller's thread is in."""

import platform
import shutil
import subprocess
from importlib.resources import files

import pytest

# The kernel counts the tasks that ran in another mode. Each takes long enough for all threads to
# get some, and the workers are started while the caller flushes, so they inherit its mode.
MAIN = """
#include <fenv.h>
#include <unistd.h>
static atomic_int wrong;
static int flushes(void) {
  volatile float x = 1e-20f, tiny = 1e-40f;
  return x * x == 0 || tiny * 1e30f == 0;
}
static int rounds_up(void) { volatile float one = 1; return one + 1e-20f > 1; }
static void kernel(const void *a, char *const *b, int64_t first, int64_t last, int64_t p, char *s) {
  usleep(2000);
  wrong += flushes() || rounds_up();
}
int main(void) {
#ifdef __x86_64__
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#else
  __asm__ volatile("msr fpcr, %0" ::"r"(1ul << 24));
#endif
  fesetround(FE_UPWARD);
  for (int threads = 1; threads <= 3; threads++) {
    run(&(Launch){kernel, NULL, 12, 12, 1, 0}, 1, NULL, 0, 0, threads, NULL, 1);
    if (wrong) return 1;
    if (!flushes() || !rounds_up()) return 2;
  }
}
"""
TOOLCHAINS = {
    "native": ["cc"],
    "clang": ["clang"],
    "arm": ["aarch64-linux-gnu-gcc", "qemu-aarch64"],
}


@pytest.mark.skipif(platform.machine() not in ("x86_64", "aarch64"), reason="needs x86-64 or Arm")
@pytest.mark.parametrize("tools", TOOLCHAINS.values(), ids=TOOLCHAINS)
def test_every_thread_computes_in_ieee_mode_and_the_caller_keeps_its_own(tools, tmp_path):
    if not all(map(shutil.which, tools)):
        pytest.skip(f"needs {' and '.join(tools)}")
    cc, *emulator = tools
    runtime = files("graphops_codegen.cpu").joinpath("templates/runtime.c").read_text()
    (tmp_path / "main.c").write_text(runtime + MAIN)
    static = ["-static"] if emulator else []
    subprocess.run([cc, "-O2", *static, "main.c", "-pthread", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.run([*emulator, tmp_path / "a.out"]).returncode == 0
