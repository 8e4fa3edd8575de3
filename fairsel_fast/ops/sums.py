"""Sums by index that also work under `torch.use_deterministic_algorithms(True)`."""

from torch import Tensor


def sums_by(index: Tensor, weights: Tensor | None, size: int = 0) -> Tensor:
    """Equals `index.bincount(weights, size)`, which on CUDA has no deterministic form."""
    if weights is None or index.is_cpu:
        return index.bincount(weights, size)
    size = max(size, int(index.max()) + 1 if len(index) else 0)
    weights = weights if weights.is_floating_point() else weights.double()
    return weights.new_zeros(size).index_add_(0, index.long(), weights)
