"""What a certification found: the evidence for a rule, or what blocks every rule."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NamedTuple

from fairsel_fast.common.wording import counted, listed, percent, share
from fairsel_fast.counts.bounds import rows_to_pass
from fairsel_fast.counts.rates import rate_named
from fairsel_fast.decisions.policy import BUDGET, limited
from fairsel_fast.decisions.sample import ALL_ROWS
from fairsel_fast.inputs.groups import GroupName

_MOST_EXPLAINED = 6


@dataclass(frozen=True)
class GroupTest:
    """One group under the rule or, if none passed, under the candidate that came closest."""

    group: GroupName
    status: Literal["passes", "blocks", "set aside", "all deferred"]
    rows: int
    tested: int  # The rows that the risk is a share of. Like `rows`, it counts the pilot's too.
    mistakes: int
    p_value: float
    # For a group that blocks: the `rows` at which it would pass if its rates stayed as they are.
    # None if it would not, since its risk is at the limit or above, or it has no tested rows.
    rows_needed: int | None

    @property
    def rate(self) -> float:
        return self.mistakes / self.tested if self.tested else float("nan")


@dataclass(frozen=True)
class LimitTests:
    """One limit of the policy, with a test for each group. The review budget has one for all."""

    risk: str
    max_risk: float
    level: float  # The p-value that this candidate had to reach.
    tests: tuple[GroupTest, ...]
    rates_by_person: tuple[float | None, ...] | None = None  # They are set only with clusters.

    @property
    def fewest_tested(self) -> int | None:
        """The tested rows that a group needs to pass, if none of them is a mistake."""
        return rows_to_pass(0.0, self.max_risk, self.level)


class Clash(NamedTuple):
    risk: str
    group: GroupName | None  # None for the review budget.


@dataclass(frozen=True)
class Nearest:
    """A policy that the same rows certify, as keywords of `certify_threshold`, and its coverage."""

    max_risk: Mapping[str, float]
    review_budget: float | None
    min_group_size: int
    coverage: float

    @property
    def limits(self) -> dict[str, float]:
        budget = {} if self.review_budget is None else {BUDGET.name: self.review_budget}
        return {**self.max_risk, **budget}


@dataclass(frozen=True)
class Tradeoff:
    """With the other risks within their limits: as more rows are `deferred`, about the lowest
    limit that could be `certified`, and the worst group's `observed` rate under that rule."""

    risk: str
    deferred: tuple[float, ...]
    certified: tuple[float, ...]
    observed: tuple[float, ...]


@dataclass(frozen=True)
class Alternative:
    """A rule that is certified too, and covers more rows by moving the model's cut further.

    Its price is that `rate`, over all rows, rises from `before` to `after`. `cutoffs` are those to
    clear and to flag, or None if they differ by a column.
    """

    coverage: float
    rate: str
    before: float
    after: float
    cutoffs: tuple[float | None, ...] | None

    def __str__(self) -> str:
        rate = rate_named(self.rate)
        limit = "fpr" if rate.limits_false_flags else "fnr"
        return (
            f"Moving the cut further would meet the policy at {share(self.coverage)} coverage. "
            f"The price is that {share(self.after)} of all {rate.among.noun} would be "
            f"{rate.events.adjective}, in place of {share(self.before)}. To trade one for the "
            f"other, add the limit on {limit} that you can accept."
        )


@dataclass(frozen=True)
class Certificate:
    """`risk`, `max_risk` and `tests` are those of the first of its `limits`."""

    certified: bool
    risk: str
    max_risk: float
    delta: float
    candidates: int
    min_group_size: int
    coverage: float  # The coverage of the candidate that the tests describe.
    tests: tuple[GroupTest, ...]
    limits: tuple[LimitTests, ...] = ()
    clusters: int | None = None  # If there are any, the risks are by person.
    conflict: tuple[Clash, ...] = ()
    nearest: tuple[Nearest, ...] = ()
    tradeoffs: tuple[Tradeoff, ...] = ()
    alternative: Alternative | None = None
    deferred_groups: tuple[GroupName, ...] = ()  # The rule defers all or nearly all their rows.
    shared_coverage: float | None = None  # With `by`, what the policy certifies without it.

    def __post_init__(self) -> None:
        if not self.limits:  # The first release had one limit, and one level for all candidates.
            level = self.delta / max(self.candidates, 1)
            only = LimitTests(self.risk, self.max_risk, level, self.tests)
            object.__setattr__(self, "limits", (only,))

    @property
    def policy(self) -> dict[str, float]:
        """Each limit by its name, with "review_budget" among them."""
        return {limit.risk: limit.max_risk for limit in self.limits}

    @property
    def blocking_groups(self) -> list[GroupName]:
        blocking = (test for limit, test in self._blocking() if limit.risk != BUDGET.name)
        return list(dict.fromkeys(test.group for test in blocking))

    @property
    def uncertified_groups(self) -> list[GroupName]:
        """The groups that are set aside as too small. Their rows are decided with no guarantee."""
        return [test.group for test in self.tests if test.status == "set aside"]

    @property
    def fewest_tested(self) -> int | None:
        return self.limits[0].fewest_tested

    @property
    def has_groups(self) -> bool:
        return [test.group for test in self.tests] != [ALL_ROWS]

    def explain(self) -> list[str]:
        """The guarantee, or why there is none and what could be had, as sentences."""
        options = (f"It would pass with {self.change_to(each)}." for each in self.nearest)
        return [self.claim(), *self.obstacles(), *options, *self.choices(), *self.caveats()]

    def choices(self) -> list[str]:
        """What other kinds of rule would cover under the same policy."""
        lines = []
        if (shared := self.shared_coverage) is not None:
            own = f"cover {share(self.coverage)} of the rows" if self.certified else "do not pass"
            other = f"cover {share(shared)}" if shared else "do not pass"
            lines.append(f"Cut-offs by value {own}, and shared cut-offs {other}.")
            if shared > self.coverage * self.certified:
                lines[-1] += " The column does not help here."
        return lines if self.alternative is None else [*lines, str(self.alternative)]

    def claim(self) -> str:
        small = self.uncertified_groups
        whose = "every certified group's" if small else "every group's"
        whose, its = (whose, "its") if self.has_groups else ("the", "the")
        parts = []
        for name, limit in self.policy.items():
            risk = limited(name)
            if risk is BUDGET:
                parts.append(f"at most {percent(limit)} of all rows are deferred")
            else:
                parts.append(f"{whose} {risk.title} is at most {percent(limit)}")
                parts[-1] += f" of {its} {risk.among_words}" if self.certified else ""
                whose = its
        chance = percent(self.delta, complement=True)
        if self.certified:
            return f"With {chance} confidence, {joined(parts)}."
        return f"No rule that was tried shows with {chance} confidence that {joined(parts)}."

    def caveats(self) -> list[str]:
        lines = []
        if self.deferred_groups:
            lines.append(
                f"Harm: the rule defers all or nearly all rows of {listed(self.deferred_groups)}, "
                "so they bear the wait for review that other groups are spared."
            )
        if self.clusters is not None:
            lines.append(
                f"The rates are by person, not by row: each of the {self.clusters:,} clusters "
                "counts equally, however many rows it has."
            )
        if small := self.uncertified_groups:
            size = counted(self.min_group_size, "row")
            lines.append(f"Uncertified, with fewer than {size}: {listed(small)}.")
        return lines

    def change_to(self, other: Nearest) -> str:
        """The words for how another policy differs from this one."""
        changed = {name: x for name, x in other.limits.items() if x != self.policy[name]}
        parts = [limit_title(name, limit) for name, limit in changed.items()]
        if other.min_group_size != self.min_group_size:
            small = [test.group for test in self.tests if test.rows < other.min_group_size]
            parts.append(f"no guarantee for {listed(small, 3)}")
        return joined(parts)

    def obstacles(self) -> list[str]:
        if self.certified:
            return []
        blocking = list(self._blocking())
        if not blocking or len(self.uncertified_groups) == len(self.tests):
            return ["There is no group to test."]
        lines = [
            *self._conflict(),
            f"The closest candidate accepts {share(self.coverage)} of the rows.",
        ]
        lines += (self._blocker(*each) for each in blocking[:_MOST_EXPLAINED])
        if rest := list(dict.fromkeys(test.group for _, test in blocking[_MOST_EXPLAINED:])):
            lines.append(f"These block it too: {listed(rest)}.")
        for limit in self.limits:
            fewest = limit.fewest_tested or 0
            if self.clusters is None and any(x is limit and y.tested < fewest for x, y in blocking):
                among = limited(limit.risk).among_words
                lines.append(f"Even with no mistake, a group needs about {fewest:,} {among}.")
        return lines

    def _blocking(self) -> Iterator[tuple[LimitTests, GroupTest]]:
        return ((x, test) for x in self.limits for test in x.tests if test.status == "blocks")

    def _conflict(self) -> Iterator[str]:
        groups: dict[str, list[GroupName]] = {}
        for name, group in self.conflict:
            groups.setdefault(name, []).extend([] if group is None else [group])
        parts = [
            limit_title(name, self.policy[name])
            + (f" for {listed(own)}" * bool(own and self.has_groups))
            for name, own in groups.items()
        ]
        if len(self.conflict) > 1:
            yield f"These conflict, as no rule that was tried meets them all: {joined(parts)}."
        elif parts and len(self.limits) > 1:
            yield f"Even by itself, no rule that was tried meets {parts[0]}."

    def _blocker(self, limit: LimitTests, test: GroupTest) -> str:
        risk = limited(limit.risk)
        is_group = risk is not BUDGET and self.has_groups
        its = "its" if is_group else "the"
        count = (
            f"{test.mistakes:,} of {its} {test.tested:,} {risk.among_words} {risk.events.adjective}"
        )
        if test.rows_needed is not None:
            cause = (
                f"{count}. At these rates it needs about {counted(test.rows_needed, 'row')}, "
                f"and it has {test.rows:,}"
            )
        elif test.tested:
            cause = f"{count} under that candidate, which is not below the limit"
        else:
            cause = f"no {risk.among_words} among {its} {counted(test.rows, 'row')}"
        return f"{f'Group {test.group!r} blocks it' if is_group else 'It fails'}, with {cause}."

    def to_dict(self) -> dict[str, Any]:
        def listing(tests: Sequence[GroupTest]) -> list[dict[str, Any]]:
            return [dict(vars(test)) for test in tests]

        def lists(record: LimitTests | Tradeoff | Alternative) -> dict[str, Any]:
            return {key: list(x) if isinstance(x, tuple) else x for key, x in vars(record).items()}

        return vars(self) | {
            "tests": listing(self.tests),
            "limits": [lists(each) | {"tests": listing(each.tests)} for each in self.limits],
            "risk_by": "row" if self.clusters is None else "person",
            "conflict": [each._asdict() for each in self.conflict],
            "nearest": list(map(asdict, self.nearest)),
            "tradeoffs": list(map(lists, self.tradeoffs)),
            "alternative": self.alternative and lists(self.alternative),
            "deferred_groups": list(self.deferred_groups),
            "blocking_groups": self.blocking_groups,
            "uncertified_groups": self.uncertified_groups,
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Certificate":
        return cls(
            bool(saved["certified"]),
            rate_named(saved["risk"], "risk").name,
            _share(saved["max_risk"]),
            _share(saved["delta"]),
            int(saved["candidates"]),
            int(saved["min_group_size"]),
            float(saved["coverage"]),
            tuple(GroupTest(**test) for test in saved["tests"]),
            tuple(map(_limit_from_dict, saved.get("limits", ()))),
            None if saved.get("clusters") is None else int(saved["clusters"]),
            tuple(Clash(**each) for each in saved.get("conflict", ())),
            tuple(Nearest(**each) for each in saved.get("nearest", ())),
            tuple(
                Tradeoff(
                    x["risk"], *(tuple(x[key]) for key in ("deferred", "certified", "observed"))
                )
                for x in saved.get("tradeoffs", ())
            ),
            _alternative_from_dict(saved.get("alternative")),
            tuple(saved.get("deferred_groups", ())),
            None if saved.get("shared_coverage") is None else float(saved["shared_coverage"]),
        )


def limit_title(name: str, limit: float) -> str:
    if name == BUDGET.name:
        return f"a review budget of {percent(limit)}"
    return f"a limit of {percent(limit)} on {name}"


def joined(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _alternative_from_dict(saved: dict[str, Any] | None) -> Alternative | None:
    if saved is None:
        return None
    return replace(Alternative(**saved), cutoffs=saved["cutoffs"] and tuple(saved["cutoffs"]))


def _limit_from_dict(saved: dict[str, Any]) -> LimitTests:
    tests, rates = tuple(GroupTest(**test) for test in saved["tests"]), saved["rates_by_person"]
    name, limit = limited(saved["risk"]).name, _share(saved["max_risk"])
    return LimitTests(name, limit, float(saved["level"]), tests, rates and tuple(rates))


def _share(value: Any) -> float:
    if not 0 < float(value) < 1:
        raise ValueError(f"expected a share between 0 and 1, not {value!r}")
    return float(value)
