"""What a certification found: the evidence for a rule, or the groups that block every rule."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from fairsel_fast.common.wording import counted, listed, percent, share
from fairsel_fast.decisions.risks import risk_named, rows_to_pass
from fairsel_fast.inputs.groups import GroupName


@dataclass(frozen=True)
class GroupTest:
    """One group under the rule or, if none passed, under the candidate that came closest."""

    group: GroupName
    status: Literal["passes", "blocks", "set aside"]
    rows: int
    tested: int  # The accepted rows that the risk is a share of.
    mistakes: int
    p_value: float
    # For a group that blocks: the `rows` at which it would pass if its rates stayed as they are.
    # None if it would not, since its risk is at the limit or above, or it has no tested rows.
    rows_needed: int | None


@dataclass(frozen=True)
class Certificate:
    certified: bool
    risk: str
    max_risk: float
    delta: float
    candidates: int
    min_group_size: int
    coverage: float  # Of the candidate that `tests` describe.
    tests: tuple[GroupTest, ...]

    @property
    def blocking_groups(self) -> list[GroupName]:
        return [test.group for test in self.tests if test.status == "blocks"]

    @property
    def uncertified_groups(self) -> list[GroupName]:
        """Those set aside as too small. The rule decides their rows too, with no guarantee."""
        return [test.group for test in self.tests if test.status == "set aside"]

    @property
    def fewest_tested(self) -> int | None:
        """The tested rows that a group needs to pass, if none of them is a mistake."""
        return rows_to_pass(0.0, self.max_risk, self.delta / self.candidates)

    def explain(self) -> list[str]:
        """The guarantee, or why there is none, as sentences."""
        risk = risk_named(self.risk)
        small = self.uncertified_groups
        every = "every certified group's" if small else "every group's"
        claim = f"{every} {risk.title} is at most {percent(self.max_risk)}"
        chance = percent(self.delta, complement=True)
        if self.certified:
            lines = [f"With {chance} confidence, {claim} of its {risk.among}."]
        else:
            lines = [f"No threshold shows with {chance} confidence that {claim}."]
            lines += self._obstacles()
        if small:
            size = counted(self.min_group_size, "row")
            lines.append(f"Uncertified, with fewer than {size}: {listed(small)}.")
        return lines

    def _obstacles(self) -> list[str]:
        risk = risk_named(self.risk)
        blocking = [test for test in self.tests if test.status == "blocks"]
        if not blocking:
            return ["There is no group to test."]
        lines = [f"The closest candidate accepts {share(self.coverage)} of the rows."]
        for test in blocking[:10]:
            found = f"{test.mistakes:,} of its {test.tested:,} {risk.among} {risk.mistakes}"
            if test.rows_needed is not None:
                cause = (
                    f"{found}. At these rates it needs about {counted(test.rows_needed, 'row')}, "
                    f"and it has {test.rows:,}"
                )
            elif test.tested:
                cause = f"{found}. At that rate, more rows would not help"
            else:
                cause = f"no {risk.among} among its {counted(test.rows, 'row')}"
            lines.append(f"Group {test.group!r} blocks it, with {cause}.")
        if rest := [test.group for test in blocking[10:]]:
            lines.append(f"These block it too: {listed(rest)}.")
        fewest = self.fewest_tested
        if fewest is not None and any(test.tested < fewest for test in blocking):
            lines.append(f"Even with no mistake, a group needs {fewest:,} {risk.among}.")
        return lines

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {
            "tests": list(map(asdict, self.tests)),
            "blocking_groups": self.blocking_groups,
            "uncertified_groups": self.uncertified_groups,
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Certificate":
        return cls(
            bool(saved["certified"]),
            risk_named(saved["risk"]).name,
            float(saved["max_risk"]),
            float(saved["delta"]),
            int(saved["candidates"]),
            int(saved["min_group_size"]),
            float(saved["coverage"]),
            tuple(GroupTest(**test) for test in saved["tests"]),
        )
