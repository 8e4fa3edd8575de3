"""Generated inputs, and comparisons of results."""

import numpy as np
import torch

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def predictions(rows, groups=3, distinct=None, dtype=torch.float32):
    """Labels, groups and calibrated logits, with about `distinct` magnitudes if that is given."""
    logits = torch.randn(rows, dtype=torch.float64) * 2.5 - 1
    if distinct:
        logits = (logits.abs() * distinct / 6).ceil().clamp(max=distinct) * logits.sign()
    labels = (torch.rand(rows) < logits.sigmoid()).long()
    return labels, torch.randint(groups, (rows,)), logits.to(dtype)


def batch(rows, width, groups, classes, dtype=torch.float32, exact=False, ignored=0.0):
    """The regularizer's tensors by name. Logits have a spread of about 2."""
    real = torch.float64 if dtype is torch.float64 else torch.float32
    probs = torch.rand(groups, dtype=real) + 0.5
    return {
        "features": torch.randn(rows, width, dtype=torch.float64).to(dtype),
        "weight": torch.randn(groups, classes, width, dtype=real) * 2 / width**0.5,
        "bias": torch.randn(groups, classes, dtype=real),
        "labels": torch.randint(max(classes, 2), (rows,)),
        "groups": torch.randint(groups, (rows,)).masked_fill(torch.rand(rows) < ignored, -100),
        "other_groups": None if exact else torch.randint(groups, (rows,)),
        "group_probs": probs / probs.sum(),
    }


def on(device, tensors):
    if isinstance(tensors, dict):
        return dict(zip(tensors, on(device, tensors.values()), strict=True))
    return [value.to(device) if isinstance(value, torch.Tensor) else value for value in tensors]


def assert_fields(result, expected, tolerance=1e-13):
    for name, value in expected.items():
        found = getattr(result, name)
        found = found.cpu().numpy() if isinstance(found, torch.Tensor) else found
        assert np.shape(found) == np.shape(value), name
        np.testing.assert_allclose(found, value, rtol=0, atol=tolerance, err_msg=name)


def relative_error(found, expected):
    found, expected = found.detach().cpu().double(), expected.detach().cpu().double()
    assert found.shape == expected.shape
    return float((found - expected).norm() / expected.norm().clamp(min=1e-30))
