"""Classes and sensitive features, as scikit-learn's users pass them."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.common.wording import listed
from fairsel_fast.inputs.columns import as_array, has_names
from fairsel_fast.inputs.groups import UnknownGroup, read_groups
from fairsel_fast.metrics import Identities, NamedGroups, intersect
from fairsel_fast.tables.names import UNKNOWN


def positive_class(classes: NDArray[Any], pos_label: Any) -> int:
    names: list[Any] = classes.tolist()
    if pos_label is not None and pos_label not in names:
        raise ValueError(f"pos_label must be one of {listed(names)}, not {pos_label!r}")
    return 1 if pos_label is None else names.index(pos_label)


def as_groups(features: Any, unknown: UnknownGroup) -> tuple[Any, UnknownGroup]:
    """Returns the metrics' `groups` and `unknown_group`. Several columns are intersected."""
    if features is None or isinstance(features, NamedGroups | Identities):
        return features, unknown
    if has_names(features):
        columns = [features[name] for name in getattr(features, "columns", features)]
    else:
        array = as_array("sensitive_features", features)
        columns = [array] if array.ndim == 1 else list(array.T)
    if len(columns) == 1:
        return columns[0], unknown
    return intersect(*columns, unknown_group=unknown), None


def group_ids(features: Any, rows: int, unknown: UnknownGroup) -> tuple[Tensor, list[Any]]:
    """Returns the group ids that the training loop takes, and the groups' names."""
    if features is None:
        return torch.zeros(rows, dtype=torch.int64), ["all"]
    features, unknown = as_groups(features, unknown)
    ids = features.ids if isinstance(features, NamedGroups) else features
    if (length := len(as_array("sensitive_features", ids))) != rows:
        raise ValueError(f"sensitive_features has {length:,} rows, but X has {rows:,}")
    groups = read_groups(features, rows, torch.device("cpu"), unknown)
    indices = groups.indices()
    known = groups.known(np.bincount(indices.numpy(), minlength=len(groups.names)))
    if not len(known):
        raise ValueError("no row of sensitive_features has a known group")
    id_of = torch.full((len(groups.names),), UNKNOWN)
    id_of[known] = torch.arange(len(known))
    return id_of[indices], groups.names_of(known)
