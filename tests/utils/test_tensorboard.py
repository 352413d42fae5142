"""The writer takes tensors, and its files hold their values."""

import struct

import pytest

import fastad

tensorboard = pytest.importorskip("fastad.utils.tensorboard")


def logged(folder):
    """A record is its length, a checksum, an event and another checksum."""
    from tensorboardX.proto.event_pb2 import Event

    content = next(folder.glob("events.*")).read_bytes()
    while content:
        end = 12 + struct.unpack_from("<Q", content)[0]
        event, content = Event.FromString(content[12:end]), content[end + 4 :]
        yield from ((event.step, value) for value in event.summary.value)


def test_tensors_are_logged(tmp_path):
    weights = fastad.arange(4.0, requires_grad=True)
    with tensorboard.SummaryWriter(tmp_path, flush_secs=1) as writer:
        writer.add_scalar("loss", weights.sum(), global_step=fastad.tensor(3))
        writer.add_histogram("weights", values=weights, global_step=4)
        writer.add_hparams({"lr": fastad.tensor(0.5)}, {"score": weights[1]}, run_name="trial")
    (step, loss), (_, histogram) = logged(tmp_path)
    assert (step, loss.tag, loss.simple_value) == (3, "loss", 6)
    assert (histogram.histo.num, histogram.histo.max) == (4, 3)
    assert [*logged(tmp_path / "trial")][-1][1].simple_value == 1
    assert writer.log_dir == str(tmp_path)


def test_a_compiled_function_that_logs_does_so_on_every_call(tmp_path):
    with tensorboard.SummaryWriter(tmp_path) as writer, pytest.warns(fastad.ReplayWarning):
        step = fastad.compile(lambda: writer.add_scalar("one", fastad.ones(())))
        for _ in range(40):
            step()
    assert len([*logged(tmp_path)]) == 40
