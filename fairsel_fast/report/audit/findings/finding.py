"""One thing that an audit found."""

from dataclasses import dataclass

from fairsel_fast.metrics.result import Result

# In the order in which they are shown. Only a test gives the first and the third.
BEYOND_CHANCE, CAUTION, WITHIN_CHANCE, OBSERVED = KINDS = (
    "beyond chance",
    "caution",
    "within chance",
    "observed",
)


@dataclass(frozen=True, eq=False)
class Finding(Result):
    topic: str
    kind: str
    headline: str
    detail: str

    def __str__(self) -> str:
        return f"{self.headline} {self.detail}"
