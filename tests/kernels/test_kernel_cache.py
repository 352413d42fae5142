"""The disk cache keeps to its limit, and whatever is wrong with it costs only time."""

import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fastad.kernels import cache
from fastad.kernels.cpu import loading, native, target
from fastad.kernels.runtime.thread_pool_ir import SOURCE

LIMIT, ENTRY = 100_000, 8000  # bytes


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTAD_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("FASTAD_CACHE_MB", str(LIMIT / 1e6))
    (tmp_path / "kernels").mkdir()
    return tmp_path / "kernels"


def is_hit(name):
    code, made = str(name).encode().ljust(ENTRY), []
    assert cache.stored(str(name), lambda: made.append(1) or code) == code
    return not made


def entries(folder):
    return sorted(path for path in folder.iterdir() if path.name != "tally.fastad")


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def age(folder):
    for path in folder.iterdir():
        os.utime(path, (0, path.stat().st_mtime - 10))


def test_the_entries_used_least_recently_go_first(folder):
    is_hit("favourite")
    for number in range(40):
        age(folder)
        assert (is_hit("favourite"), is_hit(number)) == (True, False)
        assert size_of(folder) <= LIMIT
    assert [is_hit(number) for number in (39, 38, 37, 0)] == [True, True, True, False]


def test_most_writes_do_not_list_the_folder(folder, monkeypatch):
    listings, iterdir = [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda path: listings.append(path) or iterdir(path))
    monkeypatch.setenv("FASTAD_CACHE_MB", "1")
    assert not any(map(is_hit, range(300)))
    assert 1 < len(listings) < 10


def test_what_a_killed_writer_left_goes_but_the_files_of_others_stay(folder):
    others = [folder / "notes.txt", folder / ("a" * 64), folder / "tmp123", folder.parent / "x"]
    abandoned = folder / f"{'b' * 64}.fastad"
    for path in *others, abandoned:
        path.write_bytes(bytes(ENTRY))
    age(folder)
    assert not any(map(is_hit, range(30)))
    assert all(path.exists() for path in others)
    assert not abandoned.exists()


@pytest.mark.parametrize("megabytes", [0, 0.03])
def test_a_lowered_limit_holds_from_the_next_write(megabytes, folder, monkeypatch):
    assert not any(map(is_hit, range(10)))
    monkeypatch.setenv("FASTAD_CACHE_MB", str(megabytes))
    is_hit("next")
    assert size_of(folder) <= megabytes * 1e6


@pytest.mark.parametrize("setting", ["1GB", "-1", "nan"])
def test_a_bad_limit_is_named(setting, folder, monkeypatch):
    monkeypatch.setenv("FASTAD_CACHE_MB", setting)
    with pytest.raises(ValueError, match=f"FASTAD_CACHE_MB.*{setting}"):
        is_hit(0)


def test_writers_that_evict_each_others_files_get_their_own_code(folder):
    with ThreadPoolExecutor(4) as writers:  # `stored` takes no lock, so these race as processes do
        list(writers.map(is_hit, [number // 2 % 30 for number in range(400)]))
    assert not any(map(is_hit, range(100, 115)))
    assert size_of(folder) <= LIMIT


DAMAGES = {
    "empty": lambda own, other: b"",
    "truncated": lambda own, other: own[:-1],
    "one bit": lambda own, other: own[:99] + bytes([own[99] ^ 1]) + own[100:],
    "another entry": lambda own, other: other,
}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_entry_is_made_again(damage, folder):
    is_hit(0), is_hit(1)
    contents = [path.read_bytes() for path in entries(folder)]
    for path, own, other in zip(entries(folder), contents, contents[::-1], strict=True):
        path.write_bytes(damage(own, other))
    assert [is_hit(0), is_hit(1), is_hit(0), is_hit(1)] == [False, False, True, True]


def test_a_failed_write_leaves_nothing_behind(folder):
    is_hit(0)
    (entry,) = entries(folder)
    entry.unlink()
    entry.mkdir()
    assert not is_hit(0)
    assert entries(folder) == [entry]


def test_code_of_another_version_or_processor_is_not_used(folder, monkeypatch):
    assembled, assemble = [], native.assemble
    monkeypatch.setattr(native, "assemble", lambda *args: assembled.append(1) or assemble(*args))
    source, other = f"{SOURCE}\n; not in memory", dataclasses.replace(target.host(), cpu="generic")
    for _ in range(2):
        loading.load_source(source)
    assert len(assembled) == 1
    monkeypatch.setattr(target, "host", lambda: other)
    loading.load_source(source)
    monkeypatch.setattr(loading, "source_version", lambda: "another")
    loading.load_source(source)
    assert len(assembled) == 3


@pytest.mark.parametrize("name", ["dtypes.py", "tasks.py", "interpreter.py", "coefficients.py"])
def test_the_version_follows_every_layer_that_shapes_a_kernel(name, monkeypatch):
    before, read = cache.source_version.__wrapped__(), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"#" * (path.name == name))
    assert cache.source_version.__wrapped__() != before
