"""A composite type is tried out by the builder, on its way to the commit thread."""

import base64

import h5py
import pytest

import raw
from raw import greeted


def record(second_offset):
    fields = [{"name": "a", "offset": 0, "type": "<u2"}]
    fields.append({"name": "b", "offset": second_offset, "type": "<u2"})
    return {"size": 4, "fields": fields}


SOUND, OVERLAPPING = record(2), record(1)


def value(kind, data=b"abcd"):
    return {"type": kind, "shape": [], "data": base64.b64encode(data).decode()}


def requests(kind):
    return {
        "define": {"datasets": [{"name": "/x", "type": kind, "shape": [2]}]},
        "whole": {"dataset": {"name": "/x", "rows": "whole", "value": value(kind)}},
        "set_attrs": {"path": "", "attrs": {"plain": value("<u4"), "x": value(kind)}},
    }


@pytest.mark.parametrize("op", ["define", "whole", "set_attrs"])
@pytest.mark.parametrize(
    ("kind", "words"),
    [(OVERLAPPING, "HDF5 cannot hold this"), ({"hdf5": "AAAA", "size": 4}, "only an adopted file")],
)
def test_a_type_that_fails_its_trial_is_refused_and_changes_nothing(daemon, op, kind, words):
    with greeted(daemon.address()) as wire:
        refusal = wire.call(op, **requests(kind)[op])
        assert refusal["error"] == "unsupported" and words in refusal["message"]
        assert "error" not in wire.call("flush")
        with h5py.File(daemon.store) as file:
            assert "x" not in file and not {"x", "plain"} & set(file.attrs)
        assert "error" not in wire.call(op, **requests(SOUND)[op])


def test_no_request_of_its_connection_overtakes_one_that_is_tried(daemon):
    with greeted(daemon.address()) as wire:
        frames = [
            raw.message(wire.next(), "set_attrs", path="", attrs={f"a{i}": value(kind, data)})
            for i in range(20)
            for kind, data in [(SOUND, b"abcd"), ("|u1", b"\x07")]
        ]
        wire.send(b"".join(frames))
        assert all("error" not in wire.receive()[1] for _ in frames)
    daemon.stop()
    with h5py.File(daemon.store) as file:
        assert [file.attrs[f"a{i}"] for i in range(20)] == [7] * 20
