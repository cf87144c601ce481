import pytest

from graphops._runtime import place
from graphops._runtime.cgroup import cpu_quota

V1 = "33 24 0:29 {root} {at}/v\\0401 rw,relatime shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
V2 = "30 24 0:26 {root} {at}/v2 rw,nosuid - cgroup2 cgroup2 rw,nsdelegate\n"


def v1(folder, quota):
    return {f"v 1/{folder}/cpu.cfs_quota_us": quota, f"v 1/{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "root", "files", "cores"),
    [
        ("0::/", "/", {"v2/cpu.max": "150000 100000"}, 2),
        ("0::/", "/", {"v2/cpu.max": "1000 100000"}, 1),
        ("0::/", "/", {"v2/cpu.max": "max 100000"}, None),
        (
            "0::/a/b",
            "/",
            {"v2/a/cpu.max": "3 1", "v2/a/b/cpu.max": "8 1", "v2/c/cpu.max": "1 1"},
            3,
        ),
        ("0::/../elsewhere", "/", {"v2/cpu.max": "1 1"}, None),
        ("4:cpu,cpuacct:/a\n3:cpuset:/b\n0::/", "/", v1("a", "400000") | v1("b", "100000"), 4),
        ("4:cpu,cpuacct:/docker/1f", "/docker/1f", v1(".", "250000"), 3),
        ("4:cpu,cpuacct:/", "/", v1(".", "-1"), None),
        ("nonsense", "/", {"v2/cpu.max": "1 1"}, None),
    ],
)
def test_the_quota_is_the_tightest_above_the_process(tmp_path, groups, root, files, cores):
    files = files | {"cgroup": groups, "mountinfo": (V1 + V2).format(root=root, at=tmp_path)}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path) == cores


def test_there_is_no_quota_without_proc(tmp_path):
    assert cpu_quota(tmp_path) is None


@pytest.mark.parametrize(("quota", "cores"), [(None, 8), (3, 3), (20, 8)])
def test_the_usable_cores_respect_affinity_and_quota(monkeypatch, quota, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(place, "cpu_quota", lambda: quota)
    assert place.usable_cores() == cores
