import ctypes
import hashlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import jinja2
import pytest

import graphops as go
from graphops import _kernel_cache
from graphops._cli import main as command
from graphops._kernel_cache import DiskCache, clear, digest
from graphops_codegen import rendering

KIB = 1024


@pytest.fixture
def disk(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHOPS_CACHE", str(tmp_path / "cache"))
    return DiskCache()


def use(disk, name, size=8 * KIB):
    """Whether the binary had to be built."""
    binary, built = name.encode().ljust(size), []
    found = disk.obtain({name: digest(name)}, lambda batch: built.append(batch) or binary, 1, 1)
    assert found == {name: binary}
    return bool(built)


def test_a_tilde_is_the_home_folder(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder / "home"))
    monkeypatch.setenv("GRAPHOPS_CACHE", "~/x")
    assert DiskCache().folder == folder / "home/x/kernels"
    monkeypatch.setenv("GRAPHOPS_CACHE", "~no-such-user/x")
    with pytest.raises(go.GraphOpsError, match="home folder is unknown"):
        DiskCache()
    assert os.listdir() == ["home"]


def test_the_limit_holds_and_the_least_recently_used_go_first(disk, monkeypatch):
    monkeypatch.setattr(_kernel_cache, "LIMIT_BYTES", 1024 * KIB)
    listings, entries = [], _kernel_cache.entries
    monkeypatch.setattr(_kernel_cache, "entries", lambda x: listings.append(x) or entries(x))
    use(disk, "favourite")
    for i in range(200):
        use(disk, f"kernel {i}")
        assert not use(disk, "favourite")
        sizes = [max(x.stat().st_size, 4 * KIB) for x in disk.folder.iterdir()]
        assert sum(sizes) <= (1024 + 4) * KIB  # The tally is one more file.
    assert len(listings) < 25
    assert not any(use(disk, f"kernel {i}") for i in range(150, 200))
    assert use(disk, "kernel 0")


def test_the_command_shows_the_cache_and_clears_only_its_own_files(disk, capsys):
    hashed = hashlib.md5(b"theirs").hexdigest()
    theirs = [disk.folder / x for x in ("notes.txt", "model.bin", hashed, f"{hashed}.bin", "../a")]
    for path in theirs:
        path.write_text("theirs")
    (disk.folder / ("0" * 32)).mkdir()
    before = set(disk.folder.parent.rglob("*"))
    use(disk, "a", 1020 * KIB)
    use(disk, "b", 1020 * KIB)
    assert command(["cache"]) == 0
    shown = f"folder:  {disk.folder}\nkernels: 2\nsize:    2.0 MiB, of at most 1024 MiB\n"
    assert capsys.readouterr().out == shown
    assert command(["cache", "--clear"]) == 0
    assert "deleted: 2.0 MiB\nkernels: 0\n" in capsys.readouterr().out
    assert set(disk.folder.parent.rglob("*")) == before


def test_the_command_makes_no_folder_and_names_one_that_it_cannot_read(folder, monkeypatch, capsys):
    monkeypatch.setenv("GRAPHOPS_CACHE", "x")
    assert command(["cache", "--clear"]) == 0
    assert os.listdir() == []
    (folder / "x").touch()
    assert command(["cache"]) == 2
    assert "Not a directory" in capsys.readouterr().err


@pytest.mark.parametrize("has_links", [True, False])
def test_only_a_damaged_binary_is_replaced(disk, monkeypatch, has_links):
    def refuse(*paths):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    use(disk, "a")
    [path] = disk.folder.glob("*.bin")
    with path.open("rb") as loaded:
        (disk.folder / digest("a")).unlink()
        assert use(disk, "a")
        assert os.path.samestat(os.fstat(loaded.fileno()), path.stat())
    path.write_bytes(b"damaged")
    assert [use(disk, "a"), use(disk, "a")] == [True, False]
    assert not [*disk.folder.glob("*partial")]


def test_a_library_loads_though_the_cache_is_cleared_just_before(disk, folder, monkeypatch):
    source = b"int answer(void) { return 42; }"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", "k.so"], input=source, check=True)
    rivals, load = [clear], ctypes.CDLL

    def late_load(path):
        if rivals:
            rivals.pop()(disk.folder)
        return load(path)

    monkeypatch.setattr(ctypes, "CDLL", late_load)
    assert disk.load((folder / "k.so").read_bytes()).answer() == 42


def test_storing_races_safely_with_clearing(disk):
    with ThreadPoolExecutor() as threads:
        users = [threads.submit(lambda: [use(disk, str(i % 5)) for i in range(60)]) for _ in "ab"]
        while not all(user.done() for user in users):
            clear(disk.folder)
    assert all(any(user.result()) for user in users)


def test_templates_are_compiled_once_and_are_not_counted_as_kernels(disk, monkeypatch, capsys):
    def rendered():
        rendering._environment.cache_clear()
        return rendering.render("templates/types.c.j2", long="long")

    first = rendered()
    monkeypatch.setattr(jinja2.Environment, "compile", None)
    assert rendered() == first
    command(["cache"])
    assert "kernels: 0" in capsys.readouterr().out
    clear(disk.folder)
    assert os.listdir(disk.folder) == []
