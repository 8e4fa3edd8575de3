"""What a run is asked to do."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PRECISIONS = ("float32", "bfloat16", "float16")
AUTO = "auto"  # For `lam`: choose it on the validation rows.
TABLE, CUSTOM = "table", "custom"
_WILDCARDS = re.compile(r"[-_.]*[*?]+")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`make_settings` fills in the defaults. Equal settings describe the same run."""

    dataset: str
    method: str
    method_options: dict[str, Any]
    data_options: dict[str, Any] = field(default_factory=dict)
    epochs: int
    seed: int = 0
    batch_size: int = 128
    lr: float = 1e-3
    precision: str = "float32"
    validation: bool = True
    limit: int | None = None
    # A run may go on elsewhere. That its rows are the same is checked by their fingerprint.
    data: str | None = field(default=None, compare=False)
    device: str = field(default="cpu", compare=False)
    workers: int = field(default=0, compare=False)
    cuda_graph: bool = field(default=False, compare=False, metadata={"saved": False})

    def __post_init__(self) -> None:
        if self.dataset == TABLE:  # The first release saved none of these.
            off = {"bins": [], "where": [], "drop_missing": False}
            object.__setattr__(self, "data_options", off | self.data_options)
        least = {"epochs": 1, "batch_size": 1, "seed": 0, "limit": 1, "workers": 0}
        for name, bound in least.items():
            if (value := getattr(self, name)) is not None and value < bound:
                raise ValueError(f"{name} must be at least {bound}, not {value}")
        if not 0 < self.lr < math.inf:
            raise ValueError(f"lr must be finite and above 0, not {self.lr}")
        if self.precision not in PRECISIONS:
            raise ValueError(
                f"precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}"
            )

    @property
    def chooses_lam(self) -> bool:
        return self.method_options.get("lam") == AUTO

    @property
    def name(self) -> str:
        """The data set's name, or the stem of the user's file. It is fit to name a folder."""
        if self.dataset != TABLE or not self.data:
            return self.dataset
        # `loans-*.parquet` and `loans/**/*.parquet` are both called loans.
        stems = (_WILDCARDS.sub("", Path(part).stem) for part in reversed(Path(self.data).parts))
        return next(filter(None, stems), TABLE)
