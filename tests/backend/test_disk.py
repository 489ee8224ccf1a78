"""Whatever happens to the disk cache, the gradient is right and there is one warning at most."""

import contextlib
import json
import os
import signal
import stat
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
from processes_kit import finish, start

from pullback import cache_info, clear_cache, explain, grad
from pullback.backend.llvm import disk, loading

RIGHT = [2.0, 4.0]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PULLBACK_CACHE_DIR", str(tmp_path / "kernels"))
    clear_cache()
    return tmp_path / "kernels"


def squares(x):
    return sum(v * v for v in x)


def differentiate():
    """The number of kernels that came from the disk, and the warnings, with no generated code in memory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PULLBACK_CACHE_DIR", "")
        clear_cache()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert grad(squares, native="always")(np.array([1.0, 2.0])).tolist() == RIGHT
    assert cache_info().kernels == 1
    return cache_info().disk_hits, [str(each.message) for each in caught]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_folder_and_its_entries_are_private(folder):
    assert [differentiate(), differentiate()] == [(0, []), (1, [])]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


def flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], flipped], ids=["empty", "cut", "flipped"])
def test_a_damaged_entry_is_replaced(folder, damage, monkeypatch):
    differentiate()
    for path in folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    monkeypatch.setattr(loading, "_loaded", {})
    assert [differentiate(), differentiate()] == [(0, []), (1, [])]


def test_entries_under_each_others_names(folder, monkeypatch):
    differentiate()
    first, second = folder.glob("*.kernel")
    data = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(data)
    monkeypatch.setattr(loading, "_loaded", {})
    assert differentiate() == (0, [])


def test_an_intact_entry_that_llvm_cannot_load(folder, monkeypatch):
    differentiate()
    for path in list(folder.glob("*.kernel")):
        disk.write(path.stem.removeprefix("pullback-"), ".kernel", b"not machine code")
    monkeypatch.setattr(loading, "_loaded", {})
    assert [differentiate(), differentiate()] == [(0, []), (1, [])]


def test_a_file_in_place_of_the_folder(folder):
    folder.write_text("mine")
    (hits, (warning,)), again = differentiate(), differentiate()
    assert (hits, again) == (0, (0, [])) and str(folder) in warning
    clear_cache()
    assert folder.read_text() == "mine"


def test_a_folder_in_the_home_of_an_unknown_user(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PULLBACK_CACHE_DIR", "~no-such-user/kernels")
    hits, (warning,) = differentiate()
    assert (hits, list(tmp_path.iterdir())) == (0, []) and "no-such-user" in warning


@contextlib.contextmanager
def as_ordinary_user():
    """Root may write anywhere."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


def test_a_read_only_folder(monkeypatch):
    differentiate()
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o555)
        monkeypatch.setenv("PULLBACK_CACHE_DIR", name)
        with as_ordinary_user():
            (hits, (warning,)), again = differentiate(), differentiate()
        assert (hits, again, contents(Path(name))) == (0, (0, []), {}) and "Permission denied" in warning


@pytest.mark.parametrize("mode", [0o770, 0o1777], ids=oct)
def test_a_folder_that_others_can_write_to_is_neither_read_nor_written(folder, mode):
    differentiate()
    next(folder.glob("*.hot")).unlink()
    before = contents(folder)
    folder.chmod(mode)
    hits, (warning,) = differentiate()
    assert (hits, contents(folder)) == (0, before) and "others can write" in warning


def test_an_entry_that_others_can_write_to_is_replaced(folder):
    differentiate()
    for path in folder.iterdir():
        path.chmod(0o666)
    assert [differentiate(), differentiate()] == [(0, []), (1, [])]


@pytest.mark.parametrize("version", ["llvmlite.__version__", "pullback.backend.llvm.disk.VERSION"])
def test_another_version_of_llvm_or_of_the_package(version, monkeypatch):
    differentiate()
    monkeypatch.setattr(version, "99.0.0")
    assert differentiate() == (0, [])


def test_the_entries_unused_for_longest_make_room(folder, monkeypatch):
    monkeypatch.setattr(disk, "MOST_BYTES", 35_000)
    keys = [disk.key_of(name) for name in "abcd"]
    for age, key in enumerate(keys[:3]):
        disk.write(key, ".kernel", bytes(10_000))
        os.utime(folder / f"pullback-{key}.kernel", (age, age))
    assert disk.read(keys[0], ".kernel") == bytes(10_000)
    disk.write(keys[3], ".kernel", bytes(10_000))
    assert [disk.read(key, ".kernel") is not None for key in keys] == [True, False, True, True]
    monkeypatch.setattr(disk, "MOST_BYTES", 0)
    assert (differentiate(), contents(folder)) == ((0, []), {})


def test_only_our_own_files_are_removed(folder, monkeypatch):
    differentiate()
    mine = dict.fromkeys(["notes.txt", "my.kernel", "pullback-my.kernel", "pullback-notes.partial"], b"mine")
    for name, data in mine.items():
        (folder / name).write_bytes(data)
    clear_cache()
    assert contents(folder) == mine
    monkeypatch.setattr(disk, "MOST_BYTES", 0)
    differentiate()
    assert contents(folder) == mine


def test_machine_code_in_memory_is_bounded(monkeypatch):
    differentiate()
    monkeypatch.setattr(loading, "MOST_FUNCTIONS", len(loading._loaded))
    df = grad(lambda x: sum(v * 1.2345 for v in x), native="always")
    assert df(np.ones(2)).tolist() == [1.2345] * 2
    assert len(loading._loaded) == loading.MOST_FUNCTIONS
    assert "machine code" in str(explain(df, np.ones(2)))
    assert differentiate() == (1, [])


# ---- In other processes

PROGRAM = """
import json, resource, signal, sys, warnings
import numpy as np
import pullback
from helpers import term

def f(x):
    return sum(term(v) for v in x)

{prelude}
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    slope = pullback.grad(f, native={native!r})(np.array([1.0, 2.0]))
info = pullback.cache_info()
print(json.dumps([slope.tolist(), info.kernels, info.disk_hits, [str(each.message) for each in caught]]))
"""
SMALL_DISK = "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"


@pytest.fixture
def launch(tmp_path):
    (tmp_path / "helpers.py").write_text("def term(v):\n    return v * v\n")

    def launched(native="always", prelude="", **variables):
        return start("-c", PROGRAM.format(native=native, prelude=prelude), cwd=tmp_path, **variables)

    return launched


def outcome(process):
    return json.loads(finish(process)[-1])


def test_racing_processes_then_reuse_another_cpu_and_an_edited_helper(launch, folder, tmp_path):
    racers = [launch(prelude="import llvmlite.binding; print(flush=True); sys.stdin.readline()") for _ in range(2)]
    assert [racer.stdout.readline() for racer in racers] == ["\n", "\n"]
    for racer in racers:
        print(file=racer.stdin, flush=True)
    assert [(slope, kernels, warned) for slope, kernels, _, warned in map(outcome, racers)] == [(RIGHT, 1, [])] * 2
    assert sorted(path.suffix for path in folder.iterdir()) == [".hot", ".kernel", ".kernel"]
    assert [outcome(launch(native)) for native in ("always", "auto")] == [[RIGHT, 1, 1, []]] * 2
    other_cpu = "from llvmlite import binding; binding.get_host_cpu_name = lambda: 'generic'"
    assert outcome(launch(prelude=other_cpu)) == [RIGHT, 1, 0, []]
    (tmp_path / "helpers.py").write_text("def term(v):\n    return v + v\n")
    assert outcome(launch()) == [[2.0, 2.0], 1, 0, []]


def test_a_full_disk(launch, folder):
    *found, (warning,) = outcome(launch(prelude=SMALL_DISK))
    assert found == [RIGHT, 1, 0] and str(folder) in warning
    assert [path.suffix for path in folder.iterdir()] == [".hot"]


def test_a_writer_killed_in_the_middle_of_an_entry(launch, folder):
    fatal = "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); signal.signal(signal.SIGXFSZ, signal.SIG_DFL)"
    finish(launch(prelude=f"{fatal}; {SMALL_DISK}"), status=-signal.SIGXFSZ)
    (partial,) = folder.glob("*.partial")
    assert (partial.stat().st_size, list(folder.glob("*.kernel"))) == (1000, [])
    os.utime(partial, (time.time() - 7200,) * 2)
    assert outcome(launch()) == [RIGHT, 1, 0, []]
    assert not partial.exists()
