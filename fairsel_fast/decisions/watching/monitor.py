"""Evidence against a rule's limits that adds up over batches, however often one looks.

A breach may start at any batch. So batch k starts a new round of bets, with 1 / (k (k + 1)) of the
capital, and every round goes on to the present. The shares add up to 1, so by Ville's inequality
the total ever reaches 1 / δ with a chance of at most δ while the limit holds. A good past cannot
hide a late breach, since the late rounds never saw it. Each round is a product over labels, so it
does not matter in which order the labels arrive.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.common.wording import counted, listed, percent
from fairsel_fast.decisions.fitted_rows import row_keys
from fairsel_fast.decisions.policy import BUDGET, limited, probability
from fairsel_fast.decisions.rule import ThresholdRule
from fairsel_fast.decisions.sample import ALL_ROWS, Sample
from fairsel_fast.decisions.storage import load_json, save_json
from fairsel_fast.decisions.watching.bets import (
    NO_EVIDENCE,
    ODDS,
    Evidence,
    LowestChances,
    evidence_of,
    labels_to_notice,
)
from fairsel_fast.decisions.watching.check import Status, by_limit
from fairsel_fast.decisions.watching.labelling import Labelling
from fairsel_fast.inputs.columns import Column
from fairsel_fast.inputs.groups import Groups

FORMAT, VERSION = "fairsel rule history", 1
FOR_NEW_GROUPS = 0.1  # The share of delta that is kept for groups which appear later.
LANDMARKS = 8
FEWEST_SCORES, FEWEST_ROWS = 5, 50  # With fewer, two batches may have the same scores by chance.
Key = tuple[str, str]  # The name of a limit, and a group as text.


@dataclass(frozen=True)
class Batch:
    """What the history keeps of one table of rows. It holds no row.

    Attributes:
        identity: a hash of its scores, by which it is known if it comes again.
        landmarks: a few hashes of single scores, which show whether a later table includes it.
        lacking: for each limit on which its labels say nothing, the reason.
    """

    identity: str
    name: str
    added: str
    rows: int
    labels: int
    landmarks: list[int]
    lacking: dict[str, str]
    evidence: dict[Key, Evidence]

    def to_dict(self) -> dict[str, Any]:
        """Each group's numbers share one line, which keeps a year of batches small."""
        evidence: dict[str, dict[str, str]] = {}
        for (name, group), (*sums, wealth, _) in self.evidence.items():
            line = " ".join(f"{x:.12g}" for x in (*sums, *np.round(wealth, 4)))
            evidence.setdefault(name, {})[group] = line
        landmarks = " ".join(map(str, self.landmarks))
        return vars(self) | {"landmarks": landmarks, "evidence": evidence}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Batch:
        evidence = {}
        for name, lines in saved["evidence"].items():
            for group, line in lines.items():
                numbers = np.array(line.split(), float)
                if len(numbers) != 5 + len(ODDS) or not np.isfinite(numbers).all():
                    raise ValueError(f"the evidence on {name} in {saved['name']!r} is not whole")
                evidence[name, group] = Evidence(*numbers[:5].tolist(), numbers[5:])  # type: ignore[call-arg]
        facts = (saved[key] for key in ("identity", "name", "added", "rows", "labels"))
        landmarks = [*map(int, saved["landmarks"].split())]
        return cls(*facts, landmarks, dict(saved["lacking"]), evidence)  # type: ignore[call-arg]


@dataclass(frozen=True)
class Standing:
    """Where one group stands under one limit.

    Attributes:
        rate, tested, mistakes: these are of the batches from `since` on.
        since: the number of a batch, from 1. For a broken limit, the breach probably began there.
            Otherwise it starts the latest batches that have `needed` rows between them.
        needed: about how many of the rate's rows it takes to notice that the rate has doubled.
        evidence: the wealth of the bets, as a share of what raises the alarm.
    """

    group: str
    risk: str
    limit: float
    status: Status
    rate: float | None
    tested: int
    mistakes: int
    since: int
    needed: int
    evidence: float
    set_aside: bool


@dataclass(frozen=True, repr=False)
class Watch:
    """What a history shows. It is true unless a limit is broken."""

    limits: tuple[Standing, ...]
    batches: tuple[Batch, ...]
    delta: float
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return not self.broken

    def __repr__(self) -> str:
        return " ".join(self.explain())

    @property
    def broken(self) -> bool:
        """Whether a limit has been broken beyond chance. Once true, it stays true."""
        return any(x.status == "broken" and not x.set_aside for x in self.limits)

    @property
    def verdict(self) -> str:
        """It is "holds", "broken" or "cannot tell yet"."""
        statuses = {each.status for each in self.limits if not each.set_aside}
        return "broken" if self.broken else "holds" if statuses == {"held"} else "cannot tell yet"

    def explain(self) -> list[str]:
        """The verdict, and then what is missing or since when a limit has been broken."""
        judged = [each for each in self.limits if not each.set_aside]
        seen = f"{len(self.batches):,} batch{'es' * (len(self.batches) != 1)}"
        if self.broken:
            broken = [each for each in judged if each.status == "broken"]
            first = self.batches[(number := min(each.since for each in broken)) - 1]
            return [
                f"The rule is broken: {by_limit(broken)}.",
                f"It has probably been so since batch {number:,} of {len(self.batches):,} "
                f"({first.name}, added on {first.added}).",
                *self.notes,
            ]
        notes = list(self.notes)
        held = [x for x in judged if x.status == "held"]
        if gone := [x.group for x in held if (x.risk, x.group) not in self.batches[-1].evidence]:
            groups = listed(list(dict.fromkeys(gone)), 5)
            notes.append(f"The last batch lacks {groups}, so only earlier batches speak for them.")
        if self.verdict == "holds":
            return [f"Every limit holds, after {seen}.", *notes]
        headline = f"Cannot tell yet: no limit is broken beyond chance after {seen}, but"
        headline += f" {len(judged) - len(held):,} of {len(judged):,} checks are open."
        return [headline, *dict.fromkeys(self._what_is_missing(judged)), *notes]

    def _what_is_missing(self, judged: list[Standing]) -> Iterator[str]:
        for name in dict.fromkeys(each.risk for each in judged):
            own = [each for each in judged if each.risk == name]
            title, limit = limited(name).title, percent(own[0].limit)
            if reason := self.batches and self.batches[-1].lacking.get(name):
                yield f"The last batch says nothing on the {title}: {reason}."
            unsure = [each for each in own if each.status == "too few rows"]
            if above := [x.group for x in unsure if (x.rate or 0) > x.limit]:
                groups = listed(above, 5)
                yield f"The {title} has lately been above {limit} for {groups}, perhaps by chance."
            if short := [x for x in unsure if (x.rate or 0) <= x.limit and x.tested < x.needed]:
                more = counted(max(x.needed - x.tested for x in short), "more label")
                rows = f"{limited(name).among_words} of {listed([x.group for x in short], 5)}"
                yield f"The {title} needs up to {more} among the {rows}."

    def to_dict(self) -> dict[str, Any]:
        return {
            "passed": bool(self),
            "verdict": self.verdict,
            "explanation": self.explain(),
            "limits": [dict(vars(each)) for each in self.limits],
            "batches": len(self.batches),
            "rows": sum(batch.rows for batch in self.batches),
            "delta": self.delta,
        }


class Monitor:
    """Watches a rule's limits over batches of later rows.

    While every limit holds, the chance that it ever reports one broken is at most `delta`. That
    covers all groups and limits, any number of batches, and labels that are only a sample.

    Args:
        max_risk, review_budget: limits to watch in place of the rule's own.
    """

    def __init__(
        self,
        rule: ThresholdRule,
        *,
        max_risk: Mapping[str, float] | None = None,
        review_budget: float | None = None,
        delta: float = 0.05,
    ) -> None:
        promise = rule.promise(max_risk, review_budget)
        if not promise.limits:
            raise ValueError(
                "the rule records no limit to watch; name one with max_risk or --limit"
            )
        self.rule, self.delta = rule, probability("delta", delta)
        self.limits = promise.watched_limits(self.delta * FOR_NEW_GROUPS)
        self._certified = [str(x.group) for x in promise.tests if x.status != "set aside"]
        self._set_aside = [str(x.group) for x in promise.tests if x.status == "set aside"]
        self._batches: list[Batch] = []
        self._lowest: LowestChances = {}
        self._alarms: dict[Key, int] = {}  # The batch at which each breach probably began.

    def __repr__(self) -> str:
        return f"<Monitor of {self.limits} over {len(self._batches):,} batches>"

    @keywords_of(ThresholdRule.check, without=["max_risk", "review_budget", "delta", "clusters"])
    def update(
        self, labels: Column | None = None, groups: Any = None, *, name: str = "", **rows: Any
    ) -> Watch:
        """Add a batch, such as a day's rows. It takes the columns of :meth:`ThresholdRule.check`.

        A batch with the scores of an earlier one takes its place, unless it has fewer
        labels. So give a whole batch again when more of its labels have arrived.

        Args:
            name: what reports call the batch, such as its date.
        """
        if rows.get("clusters") is not None:
            raise ValueError("a history needs independent rows; keep one row of each cluster")
        sample, decisions, labelling = self.rule.read_later_rows(labels, groups, **rows)
        if self._certified not in ([], [ALL_ROWS]) and groups is None and sample.has_labels:
            raise TypeError("the rule's limits are for each group, so the batch needs its groups")
        lowest = dict(self._lowest)
        batch = self._batch(sample, decisions, labelling, name, lowest)
        notes = [*self._add(batch), *(labelling.notes() if labelling else ())]
        self._lowest = lowest
        return self.status(notes)

    def status(self, notes: Sequence[str] = ()) -> Watch:
        """Where each group and limit stands now."""
        standings = (self._standing(key, share) for key, share in self._shares().items())
        return Watch(tuple(standings), tuple(self._batches), self.delta, tuple(notes))

    @property
    def broken(self) -> bool:
        return self.status().broken

    def save(self, path: Path | str) -> None:
        """Write the history whole. Batches that another process saved there meanwhile are kept."""
        from filelock import FileLock

        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            if path.exists():
                self._take_in(self.load(path), path)
            self.status()  # The batches of both may raise an alarm that neither did alone.
            alarms = [[*key, since] for key, since in self._alarms.items()]
            settings = {"limits": self.limits, "delta": self.delta}
            settings |= {"certified": self._certified, "set_aside": self._set_aside}
            state: dict[str, Any] = {"alarms": alarms, "lowest_chances": self._lowest}
            state |= {"batches": [batch.to_dict() for batch in self._batches]}
            save_json(path, FORMAT, VERSION, settings | state | {"rule": self.rule.to_dict()})

    @classmethod
    def load(cls, path: Path | str) -> Monitor:
        def restored(saved: dict[str, Any]) -> Monitor:
            self = cls.__new__(cls)
            self.rule, self.delta = ThresholdRule.from_dict(saved["rule"]), saved["delta"]
            self.limits = {limited(x).name: probability(x, y) for x, y in saved["limits"].items()}
            self._certified, self._set_aside = list(saved["certified"]), list(saved["set_aside"])
            self._batches = list(map(Batch.from_dict, saved["batches"]))
            self._lowest = dict(saved["lowest_chances"])
            self._alarms = {(name, group): int(since) for name, group, since in saved["alarms"]}
            self.status().explain()  # Whatever else is wrong shows here, as damage to the file.
            return self

        return load_json(path, FORMAT, VERSION, restored)

    def check_same_watch(self, other: Monitor, path: Path) -> None:
        if other.rule != self.rule:
            raise ValueError(f"{path} is the history of another rule; name a new file")
        if (other.limits, other.delta) != (self.limits, self.delta):
            raise ValueError(
                f"{path} watches the limits {other.limits} at a delta of {other.delta:g}, and "
                "these differ; name a new file"
            )

    def _take_in(self, saved: Monitor, path: Path) -> None:
        """The saved batches keep their places, on which their shares of the capital depend."""
        self.check_same_watch(saved, path)
        own, alarms = self._batches, self._alarms
        self._batches, self._lowest = saved._batches, saved._lowest | self._lowest
        for batch in own:
            self._add(batch)
        places = {batch.identity: place for place, batch in enumerate(self._batches, 1)}
        self._alarms = {x: places[own[at - 1].identity] for x, at in alarms.items()} | saved._alarms

    def _batch(
        self,
        sample: Sample,
        decisions: Tensor,
        labelling: Labelling | None,
        name: str,
        lowest: LowestChances,
    ) -> Batch:
        scores = sample.rows.values.cpu().numpy()
        keys = row_keys([scores, *([] if sample.counts is None else [sample.counts.cpu().numpy()])])
        distinct = np.unique(keys[:10_000])
        identity = f"{len(keys)}-{int(keys.sum(dtype=np.uint64)):x}"
        if len(distinct) < FEWEST_SCORES or len(keys) < FEWEST_ROWS:
            # Only the very same table counts as the same batch, with its order and its labels.
            ids = (
                sample.groups.ids if isinstance(sample.groups, Groups) else sample.groups.bits[:, 0]
            )
            facts = np.arange(len(keys)), sample.labels.cpu().numpy(), ids.cpu().numpy()
            identity += f"-{int(row_keys([scores, *(x.astype(float) for x in facts)]).sum()):x}"
        landmarks = []
        if len(distinct) > 0.99 * min(len(keys), 10_000) >= LANDMARKS:
            landmarks = np.sort(np.partition(keys, LANDMARKS - 1)[:LANDMARKS]).tolist()
            self._check_is_not_cumulative(identity, keys)
        lacking = {
            limit: reason
            for limit in self.limits
            if (reason := labelling and labelling.doubt(limited(limit)))
            or (reason := "it has no labels" * (limited(limit).needs_labels > sample.has_labels))
        }
        found = evidence_of(sample, decisions, labelling, self.limits, lowest)
        evidence = {(limit, str(group)): each for limit, group, each in found}
        labels = (
            sample.num_rows * sample.has_labels if labelling is None else int(labelling.used.sum())
        )
        name = name or f"batch {len(self._batches) + 1}"
        today = date.today().isoformat()
        return Batch(identity, name, today, sample.num_rows, labels, landmarks, lacking, evidence)

    def _check_is_not_cumulative(self, identity: str, keys: Any) -> None:
        others = [x for x in self._batches if x.landmarks and x.identity != identity]
        low = set(keys[keys <= max((x.landmarks[-1] for x in others), default=0)].tolist())
        for batch in (each for each in others if low.issuperset(each.landmarks)):
            raise ValueError(
                f"these rows include those of {batch.name}, which would then count twice. Give "
                "each batch by itself, and give it again whole when more of its labels arrive."
            )

    def _add(self, batch: Batch) -> list[str]:
        place = next(
            (at for at, x in enumerate(self._batches) if x.identity == batch.identity), None
        )
        if place is None:
            self._batches.append(batch)
            return []
        earlier = self._batches[place]
        if batch.labels >= earlier.labels:
            # An alarm stays, even if the batch comes again under other groups.
            kept = {key: x for key, x in earlier.evidence.items() if key in self._alarms}
            self._batches[place] = replace(
                batch, name=earlier.name, added=earlier.added, evidence=kept | batch.evidence
            )
        gained = max(batch.labels - earlier.labels, 0)
        more = f", now with {counted(gained, 'more label')}" if gained else ""
        return [
            f"These rows are those of batch {place + 1:,} ({earlier.name}). They count once{more}."
        ]

    def _shares(self) -> dict[Key, float]:
        """Each check's share of delta. It is fixed when its group first appears."""
        by_batch = [
            [x for name, x in each.evidence if name != BUDGET.name] for each in self._batches
        ]
        first = self._certified or next(filter(None, by_batch), [])
        groups = list(dict.fromkeys([*first, *(group for each in by_batch for group in each)]))
        rates, known = [name for name in self.limits if name != BUDGET.name], len(set(first))
        checks = known * len(rates) + (BUDGET.name in self.limits)
        even = (1 - 2 * FOR_NEW_GROUPS) / max(checks, 1)
        shares: dict[Key, float] = {}
        pooled = (x.evidence.get((name, ALL_ROWS)) for x in self._batches for name in rates)
        watches_all = ALL_ROWS in self._certified or any(x and x.tested for x in pooled)
        for at, group in enumerate(groups):
            if group == ALL_ROWS and len(groups) > 1 and not watches_all:
                continue  # A batch with neither groups nor labels adds no check.
            later = at - known + 1
            share = even if at < known else FOR_NEW_GROUPS / (later * (later + 1)) / len(rates)
            shares |= {(name, group): share for name in rates}
        return shares | ({(BUDGET.name, ALL_ROWS): even} if BUDGET.name in self.limits else {})

    def _standing(self, key: Key, share: float) -> Standing:
        name, group = key
        limit, log_threshold = self.limits[name], -math.log(share * self.delta)
        by_batch = [batch.evidence.get(key, NO_EVIDENCE) for batch in self._batches] or [
            NO_EVIDENCE
        ]
        # Line k holds the sums from batch k to the present.
        tails = np.array([[*each[:5], *each.log_wealth] for each in by_batch])[::-1].cumsum(0)[::-1]
        starts = np.arange(1, len(tails) + 1)
        rounds = tails[:, 5:] - np.log(starts * (starts + 1) * len(ODDS))[:, None]
        excess = float(np.logaddexp.reduce(rounds.ravel())) - log_threshold
        if excess >= 0:
            # Of the starts that explain the rows equally well, the latest is taken.
            self._alarms.setdefault(key, len(tails) - int(tails[::-1, 5:].max(1).argmax()))
        needed = labels_to_notice(limit, log_threshold)
        since = self._alarms.get(key) or max(int((tails[:, 4] >= needed).sum()), 1)
        recent = Evidence(*tails[since - 1, :5], tails[since - 1, 5:])  # type: ignore[call-arg]
        status: Status = "too few rows"
        if key in self._alarms:
            status = "broken"
        elif self._batches and name in self._batches[-1].lacking:
            status = "labels missing"
        elif recent.stakes >= needed and recent.rate is not None and recent.rate <= limit:
            status = "held"
        if recent.stakes:  # Where the chances differ, some labels are worth less than others.
            needed = math.ceil(needed * recent.tested / recent.stakes - 1e-6)
        counts = recent.rate, int(recent.tested), int(recent.mistakes), since, needed
        return Standing(
            group, name, limit, status, *counts, math.exp(min(excess, 0)), group in self._set_aside
        )
