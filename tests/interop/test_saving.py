"""`save` and `load`: round trips, torch's files, failures and damage."""

import io
import math
import os
import pickle
import sys
from collections import Counter, OrderedDict

import numpy as np
import pytest
import safetensors.torch
import torch

import fastad
from fastad import nn

FORMAT_1 = (
    b"\x10\x01\x00\x00\x00\x00\x00\x00"
    b'{"__metadata__":{"fastad":"{\\"version\\": 1, \\"crc32\\": 291454530, \\"'
    b'tree\\": {\\"dict\\": [[\\"w\\", {\\"tensor\\": \\"w\\", \\"requires_grad\\": f'
    b'alse, \\"device\\": \\"cpu\\"}], [3, {\\"tuple\\": [null, {\\"float\\": \\"in'
    b'f\\"}]}]]}}"},"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}  '
    b"\x00\x00\x80?\x00\x00\x00\xc0"
)


def saved(state):
    fastad.save(state, file := io.BytesIO())
    return file.getvalue()


def loaded(data, **options):
    return fastad.load(io.BytesIO(data), **options)


def weights(lib):
    grid = lib.arange(12.0).reshape(3, 4)
    tensors = {"z": grid, "a.T": grid.T, "part": grid[1:, ::2], "wide": grid[0].expand(2, 4)}
    tensors |= {"scalar": grid[1, 1], "empty": grid[:0], "mask": grid > 4}
    return tensors | {"half": grid.half(), "long": grid.long(), "é\n": grid.double()}


def assert_same_weights(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name].numpy(), expected[name].numpy(), strict=True)


def test_weights_move_to_and_from_torch(tmp_path):
    fastad.save(weights(fastad), path := tmp_path / "weights")
    assert_same_weights(safetensors.torch.load_file(path), weights(torch))
    assert list(fastad.load(str(path))) == list(weights(fastad))
    dense = {name: each.contiguous().clone() for name, each in weights(torch).items()}
    safetensors.torch.save_file(dense, path)
    assert_same_weights(found := fastad.load(path, "cpu", weights_only=True), dense)
    found["z"].add_(1)
    assert_same_weights(fastad.load(path), dense)


def test_bfloat16_is_widened_exactly_and_other_dtypes_are_named():
    theirs = torch.tensor([[0.1, -math.inf, 3e38]]).bfloat16()
    assert_same_weights(loaded(safetensors.torch.save({"w": theirs})), {"w": theirs.float()})
    with pytest.raises(TypeError, match=r"'w'.*F8_E4M3"):
        loaded(safetensors.torch.save({"w": theirs.to(torch.float8_e4m3fn)}))


def test_nested_state_keeps_its_types():
    state = {
        "a": {"b": fastad.ones(1, requires_grad=True)},
        "a.b": fastad.zeros(2),
        "__metadata__": fastad.arange(3),
        1: [None, True, 2**100, -0.0, math.inf, math.nan, "text", b"\0", {"tensor": "a.b"}],
        (2, 3): (OrderedDict(x=0.1), Counter([4, 4]), {5}, fastad.Size([2]), fastad.float16),
        "numpy": [np.float64(0.5), np.bool(True), np.arange(3, dtype=np.uint32)[::-1]],
    }
    assert repr(loaded(data := saved(state))) == repr(state)
    assert safetensors.torch.load(data)["a.b"].tolist() == [0, 0]
    assert loaded(saved(fastad.tensor(2.5))).item() == 2.5 and loaded(saved({})) == {}


def test_the_first_format_loads():
    state = loaded(FORMAT_1)
    assert state["w"].tolist() == [1, -2] and state[3] == (None, math.inf)
    with pytest.raises(ValueError, match="version 3"):
        loaded(FORMAT_1.replace(b'version\\": 1', b'version\\": 3'))


def test_a_resumed_run_matches_an_unbroken_one():
    def start(seed):
        fastad.manual_seed(seed)
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))
        optimizer = fastad.optim.Adam(model.parameters(), 0.1)
        return model, optimizer, fastad.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5])

    def train(model, optimizer, schedule):
        for _ in range(4):
            optimizer.zero_grad()
            model(fastad.randn(8, 3)).square().mean().backward()
            optimizer.step()
            schedule.step()
        return model.state_dict()

    train(*(parts := start(0)))
    checkpoint = saved({"parts": [x.state_dict() for x in parts], "rng": fastad.get_rng_state()})
    unbroken, state, parts = train(*parts), loaded(checkpoint), start(1)
    for part, its_state in zip(parts, state["parts"], strict=True):
        part.load_state_dict(its_state)
    fastad.set_rng_state(state["rng"])
    assert_same_weights(train(*parts), unbroken)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space left")

    fastad.save([1], path := tmp_path / "state")
    with pytest.raises(TypeError, match=r"obj\['model'\].*state_dict"):
        fastad.save({"model": nn.ReLU()}, path)
    cycle = []
    cycle.append(cycle)
    with pytest.raises(ValueError, match="itself"):
        fastad.save(cycle, path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        fastad.save([2], path)
    assert fastad.load(path) == [1] and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_links_and_permissions_stay(tmp_path):
    fastad.save(1, path := tmp_path / "state")
    path.chmod(0o640)
    (link := tmp_path / "latest").symlink_to(path)
    fastad.save(2, link)
    assert link.is_symlink() and fastad.load(path) == 2 and path.stat().st_mode & 0o777 == 0o640


def test_damage_is_noticed():
    for size in range(len(FORMAT_1)):
        with pytest.raises(ValueError, match="damaged"):
            loaded(FORMAT_1[:size])
    for place in (0, 12, FORMAT_1.index(b"inf"), FORMAT_1.index(b"tree"), -1):
        garbled = bytearray(FORMAT_1)
        garbled[place] ^= 1
        with pytest.raises(ValueError, match="damaged"):
            loaded(garbled)


def test_a_pickle_is_refused_unread(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"w": torch.ones(1)}, archive := io.BytesIO())
    for data in (archive.getvalue(), pickle.dumps(MakesFolder())):
        with pytest.raises(ValueError, match="pickle"):
            loaded(data, weights_only=False)
    assert not list(tmp_path.iterdir())


def test_files_are_not_frozen_in_a_recording(tmp_path):
    path = str(tmp_path / "state")
    write = fastad.compile(lambda x: fastad.save(x, path))
    read = fastad.compile(lambda x: x * fastad.load(path))
    for value in (1.0, 1.0, 2.0):
        write(value)
        assert read(3.0) == 3 * value
        os.remove(path)


def test_a_bool_may_be_any_byte():
    mask = np.array([0, 255, 1], np.uint8).view(bool)
    loaded = fastad.load(io.BytesIO(saved([mask, fastad.from_numpy(mask), np.True_])))
    assert [each.tolist() for each in loaded] == [[False, True, True]] * 2 + [True]


def test_a_file_that_takes_a_part_at_a_time_gets_everything():
    class Trickle(io.BytesIO):
        def write(self, data):
            return super().write(data[:50])

    fastad.save({"w": fastad.arange(40)}, file := Trickle())
    assert fastad.load(io.BytesIO(file.getvalue()))["w"].tolist() == list(range(40))


@pytest.mark.parametrize(
    "nest",
    [lambda x: (x,), lambda x: [x], lambda x: {"a": x}, lambda x: frozenset([x])],
    ids=["tuple", "list", "dict", "frozenset"],
)
def test_whatever_depth_is_saved_loads(nest):
    state = 1
    for _ in range(200):
        state = nest(state)
    assert loaded(saved(state)) == state
    with pytest.raises(ValueError, match="200 deep"):
        saved(nest(state))


def test_a_key_that_would_come_back_unhashable_is_refused():
    class Frozen(dict):
        __hash__ = object.__hash__

    for state in {Frozen(): 1}, {(1, Frozen()): 1}, {Frozen()}:
        with pytest.raises(TypeError, match="Frozen"):
            saved(state)
    assert loaded(saved({1: Frozen(a=[2])})) == {1: {"a": [2]}}


def test_each_name_that_is_taken_gets_one_more_underscore():
    state = {"a": {"b": np.int8(0), np.int8(1): 0, np.int8(2): 0}, "a.b": np.int8(3), "a_": 4}
    names = safetensors.torch.load(saved(state))
    found = {name: each.item() for name, each in names.items()}
    assert found == {"a.b_": 0, "a": 1, "a__": 2, "a.b": 3}


def test_finding_names_for_numpy_keys_takes_work_in_step_with_their_number():
    def lines_run(count):
        events = []

        def trace(frame, event, _):
            events.append(event)
            return trace

        state, before = dict.fromkeys(np.arange(count), 1), sys.gettrace()
        sys.settrace(trace)
        try:
            data = saved(state)
        finally:
            sys.settrace(before)
        assert loaded(data) == state
        return len(events)

    saved(1)  # which imports safetensors
    assert lines_run(500) < 11 * lines_run(50)
