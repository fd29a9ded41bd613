"""The file itself: its layout, and that writing it is all or nothing."""

import errno
import hashlib
import json
import os
import resource
import signal
import stat

import numpy as np
import pytest
from safetensors import safe_open

import fastnn
from fastnn._base import container

from ..support import run_python
from .compare import assert_identical
from .forking import exit_code
from .samples import SAVED, sample

GRID = np.arange(6.0).reshape(2, 3)
TREE = {
    "plain": [None, True, 2**80, 0.1, -0.0, np.nan, np.inf, -np.inf, "é\0\ud800", [], {}],
    "$tensor": {"$": 1, "$$float": "nan", "": {"$float": "inf"}},
    "arrays": [GRID.astype(dtype) for dtype in container.DTYPES],
    "shapes": [np.array(1.5), np.empty((2, 0)), GRID.T, GRID[::-1, ::2], np.broadcast_to(1, 3)],
}


def test_a_tree_comes_back_as_it_was(tmp_path):
    container.write(tmp_path / "tree", "tree", TREE | {"swapped": GRID.astype(">f4")})
    found = container.read(tmp_path / "tree", "tree")
    assert_identical(found, TREE | {"swapped": GRID.astype(np.float32)})
    assert found["shapes"][2].flags.f_contiguous
    assert all(array.flags.writeable and array.flags.aligned for array in found["arrays"])


def test_any_true_byte_is_written_as_one(tmp_path):
    container.write(tmp_path / "tree", "tree", np.array([0, 255], np.uint8).view(bool))
    assert_identical(container.read(tmp_path / "tree", "tree"), np.array([False, True]))


@pytest.mark.parametrize("value", [(1,), {1: 2}, np.array(["a"]), np.array([1j]), b""])
def test_other_values_are_refused(value, tmp_path):
    with pytest.raises(TypeError, match="cannot hold"):
        container.write(tmp_path / "tree", "tree", {"value": value})


def test_the_layout_is_the_documented_one():
    with safe_open(SAVED / "format1" / "RBM.safetensors", "np") as file:
        text, names = file.metadata()["fastnn"], sorted(set(file.keys()) - {"sha256"})
        digest = hashlib.sha256(text.encode())
        for name in names:
            view = file.get_slice(name)
            lines = "", name, view.get_dtype(), ",".join(map(str, view.get_shape())), ""
            digest.update("\n".join(lines).encode() + file.get_tensor(name).tobytes())
        assert digest.digest() == file.get_tensor("sha256").tobytes()
        (record,) = json.loads(text)["contents"]["objects"]
        assert file.get_tensor(record["fitted"]["components_"]["$tensor"]).shape == (3, 4)


def test_no_changed_byte_and_no_cut_goes_unnoticed(tmp_path):
    data, path = container.encode("tree", {"a": GRID, "b": GRID > 2}), tmp_path / "tree"
    for at, byte in enumerate(data):
        for damaged in data[:at], data[:at] + bytes([byte ^ 1]) + data[at + 1 :]:
            path.unlink(missing_ok=True)  # ext4 flushes a file that is written over
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match="tree"):
                container.read(path, "tree")


def test_the_container_needs_no_scikit_learn():
    run_python("import sys, fastnn._base.container; assert 'sklearn' not in sys.modules")


# Writing


def die_while_saving(model, path):
    """The kernel kills the process at the byte that passes the limit, and so in mid-write."""
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    fastnn.save(model, path)


@pytest.fixture
def old(tmp_path):
    """A file, which must be whole after the test."""
    path = tmp_path / "model"
    fastnn.save(sample("RBM"), path)
    yield path
    assert_identical(fastnn.load(path), sample("RBM"))


def test_a_process_killed_while_saving_leaves_the_old_file(old):
    assert exit_code(die_while_saving, sample("PSD"), old) == -signal.SIGXFSZ
    (draft,) = set(old.parent.iterdir()) - {old}
    assert draft.stat().st_size == 1000


def test_a_write_that_runs_out_of_room_leaves_the_old_file_and_no_other(old):
    model, limits = sample("PSD"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            fastnn.save(model, old)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [*old.parent.iterdir()] == [old]


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failure_when_the_data_reaches_the_disk_does_too(error, old, monkeypatch):
    def fail(descriptor):
        raise error

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        fastnn.save(sample("PSD"), old)
    assert [*old.parent.iterdir()] == [old]


def test_a_write_protected_file_is_kept(old, monkeypatch):
    old.chmod(0o444)
    if os.geteuid() == 0:  # who may write anything
        monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(PermissionError):
        fastnn.save(sample("PSD"), old)


def test_permissions_and_links_are_kept(tmp_path):
    target, link, plain = tmp_path / ("long" * 63), tmp_path / "link", tmp_path / "plain"
    link.symlink_to(target.name)
    plain.touch()
    fastnn.save(sample("RBM"), link)
    assert target.stat().st_mode == plain.stat().st_mode
    target.chmod(0o640)
    fastnn.save(sample("PSD"), link)
    assert (link.is_symlink(), stat.S_IMODE(target.stat().st_mode)) == (True, 0o640)
    assert_identical(fastnn.load(target), sample("PSD"))


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in tmp_path, tmp_path / "pipe":
        with pytest.raises(ValueError, match="not a regular file"):
            fastnn.save(sample("RBM"), path)
    with pytest.raises(FileNotFoundError, match=r"missing'$"):
        fastnn.save(sample("RBM"), tmp_path / "missing" / "model")
