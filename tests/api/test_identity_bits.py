"""Identities in every layout give the same bits."""

import numpy as np
import polars
import pytest
import torch

import fairsel_fast as fs
from fairsel_fast.inputs import identities
from fairsel_fast.inputs.identities import read_any_groups

CPU = torch.device("cpu")


def layouts(matrix, names):
    tensor = torch.from_numpy(matrix)
    shifted = torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)
    columns = dict(zip(names, np.ascontiguousarray(matrix.T), strict=True))
    yield from (columns, polars.DataFrame(columns), dict(zip(names, tensor.T, strict=True)))
    yield {name: np.append(False, column)[1:] for name, column in columns.items()}
    bytewise = (matrix.astype(np.uint8), tensor.to(torch.int8), np.append(0, matrix).astype("u1"))
    for each in (matrix, np.asfortranarray(matrix), tensor, shifted, *bytewise[:2]):
        yield fs.Identities(each, names=names)
    yield fs.Identities(bytewise[2][1:].reshape(matrix.shape), names=names)


@pytest.mark.parametrize("rows", [0, 1, 2, 64, 67])
@pytest.mark.parametrize("count", [2, 8, 23, 24, 32, 33, 72])
@pytest.mark.parametrize("shuffled", [False, True])
def test_each_bit_is_its_cell(rows, count, shuffled, monkeypatch):
    monkeypatch.setattr(identities, "_CACHED_BYTES", 100)
    rng = np.random.default_rng(0)
    matrix = rng.random((rows, count)) < 0.5
    names = [f"{j:02}" for j in (rng.permutation(count) if shuffled else range(count))]
    padded = np.pad(matrix[:, np.argsort(names)], [(0, 0), (0, -count % 32)])
    expected = np.ascontiguousarray(np.packbits(padded, 1, bitorder="little")).view(np.int32)
    for groups in layouts(matrix, names):
        members = read_any_groups(groups, rows, CPU, None)
        assert members.bits.is_contiguous() and np.array_equal(members.bits.numpy(), expected)
        assert (members.names, members.rated) == (sorted(names), [None] * count)


@pytest.mark.parametrize(("dtype", "value"), [(np.uint8, 2), (np.int8, -1)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_byte_that_is_no_flag_is_refused(dtype, value, order):
    matrix = np.zeros((5, 8), dtype, order)
    matrix[3, 6] = value
    with pytest.raises(ValueError, match=rf"groups\[6\] has {value} at row 3"):
        read_any_groups(matrix, 5, CPU, None)


def test_identities_that_are_read_already_must_fit_the_rows():
    members = read_any_groups(np.eye(3, dtype=bool), 3, CPU, None)
    assert read_any_groups(members, 3, CPU, None).bits is members.bits
    with pytest.raises(ValueError, match="groups has 3 rows, but the scores have 4"):
        read_any_groups(members, 4, CPU, None)
