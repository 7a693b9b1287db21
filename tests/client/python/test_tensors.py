"""Every kind of torch tensor is stored as the numbers that it stands for, or refused by name."""

import h5py
import numpy as np
import pytest

import h5writerd

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # torch calls these kinds beta
VALUES = np.array([[0, 0.5], [-1.5, 2]], "f4")
COMPLEX = VALUES * (1 + 2j)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch", reason="needs torch: scripts/setup model")


def stored_kinds(torch):
    real, both = torch.tensor(VALUES), torch.tensor(COMPLEX)
    scales, zeros = torch.tensor([0.5, 0.25]), torch.tensor([3, 9])
    return {
        "quantized": (torch.quantize_per_tensor(real, 0.5, 4, torch.quint8), VALUES),
        "per channel": (torch.quantize_per_channel(real, scales, zeros, 0, torch.qint8), VALUES),
        "complex32": (both.to(torch.complex32), COMPLEX),
        "conjugated complex32": (both.to(torch.complex32).conj(), COMPLEX.conj()),
        "conjugated": (both.conj(), COMPLEX.conj()),
        "negated": (both.conj().imag, -COMPLEX.imag),
        "float8": (real.to(torch.float8_e4m3fn), VALUES),
        "sparse": (real.to_sparse(), VALUES),
        "sparse rows of bfloat16": (real.bfloat16().to_sparse_csr(), VALUES),
        "parameter": (torch.nn.Parameter(real), VALUES),
    }


def refused_kinds(torch):
    parts = [torch.ones(2), torch.ones(3)]
    return [
        (torch.empty(2, device="meta"), "meta device"),
        (torch.nested.nested_tensor(parts), "nested"),
        (torch.nested.nested_tensor(parts, layout=torch.jagged), "nested"),
        (torch.zeros(2, dtype=torch.uint8).view(torch.bits8), "torch.bits8"),
        (torch.nn.UninitializedParameter(), "UninitializedParameter"),
        (torch.masked.masked_tensor(parts[0], parts[0] > 0), "MaskedTensor"),
    ]


def test_a_tensor_is_stored_as_the_numbers_that_it_stands_for(torch, path):
    kinds = stored_kinds(torch)
    with h5writerd.open(path) as store:
        store.put(0, {name: tensor for name, (tensor, _) in kinds.items()})
    with h5py.File(path) as file:
        for name, (_, values) in kinds.items():
            np.testing.assert_array_equal(file[name][0], values, name, strict=True)


def test_a_tensor_without_such_numbers_is_refused_by_name(torch, path):
    with h5writerd.open(path) as store:
        for tensor, words in refused_kinds(torch):
            with pytest.raises(h5writerd.Mismatch, match=words):
                store.put(0, x=tensor)
            with pytest.raises(h5writerd.Mismatch, match=words):
                store["whole"] = tensor
            with pytest.raises(h5writerd.Mismatch, match=words):
                store.attrs["a"] = tensor
        assert not list(store)
