"""`lam="auto"`: training a method at several λ, and choosing on the validation rows."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

from fairsel_fast.data.splits import Splits
from fairsel_fast.training.distributed import Processes
from fairsel_fast.training.evaluation import Evaluation, named_groups
from fairsel_fast.training.frontier import Candidate, Frontier, FrontierBuilder, Goal, Point
from fairsel_fast.training.methods import METHODS
from fairsel_fast.training.recipes import recipe_of, usual_settings
from fairsel_fast.training.settings import Settings

log = logging.getLogger(__name__)
PLAIN = "erm"
MOST_TRIES = 6
CLOSE_ENOUGH = 1.5  # The ratio between a λ that is affordable and one that is not.


def settled(settings: Settings, lam: float | None) -> Settings:
    """The settings of one candidate: those with this λ or, for None, those of the plain model."""
    if lam is not None:
        options = {name: x for name, x in settings.method_options.items() if name != "max_cost"}
        return replace(settings, method_options=options | {"lam": lam})
    # A method's own rate and batch size, such as FAMS's, would cripple ERM.
    own = METHODS[settings.method].usual_settings.keys() & {"lr", "batch_size"}
    defaults = usual_settings(recipe_of(settings), settings.data_options)
    usual = {name: defaults.get(name, getattr(Settings, name)) for name in own}
    return replace(settings, method=PLAIN, method_options={}, **usual)


def search(
    settings: Settings,
    data: Splits,
    validate: Callable[[float | None], Evaluation],
    processes: Processes,
) -> Frontier:
    """`validate` trains the model with a λ, or the plain one, and measures the validation rows."""
    log.info("Training %s, to set the others against.", PLAIN)
    plain, goal = validate(None), Goal(settings.method_options["max_cost"])
    groups, first = named_groups(plain.groups, data.group_names), Candidate(PLAIN, [plain.logits])
    builder = FrontierBuilder(
        plain.labels,
        groups,
        first,
        goal,
        positive_class=data.positive_class,
        clusters=plain.clusters,
    )

    def point_at(lam: float) -> Point:
        name = f"{settings.method} λ={lam:g}"
        log.info("Training %s.", name)
        candidate = Candidate(name, [validate(lam).logits], settings.method, lam)
        return processes.broadcast(builder.point(candidate))

    # With no gap to go by, the plain model would be chosen whatever the others did.
    measurable = processes.broadcast(builder.frontier([]).is_measurable)
    tries = MOST_TRIES if measurable else 0
    points = walk(point_at, _usual_lam(settings) / 2, goal.max_cost, tries, CLOSE_ENOUGH)
    return processes.broadcast(builder.frontier(points).with_choice())


def walk(
    point_at: Callable[[float], Point], lam: float, max_cost: float, tries: int, ratio: float
) -> list[Point]:
    """Double λ until it costs too much, and then close in on that point, to within `ratio`."""
    points: dict[float, Point] = {}
    low, high = 0.0, math.inf
    while len(points) < tries and high > ratio * low:
        lam = float(f"{lam:.2g}")
        points[lam] = point_at(lam)
        low, high = (low, lam) if points[lam].cost > max_cost else (lam, high)
        lam = 2 * low if high == math.inf else math.sqrt(low * high) or high / 2
    return [points[lam] for lam in sorted(points)]


def _usual_lam(settings: Settings) -> float:
    method = METHODS[settings.method]
    options = settled(settings, 0.0).method_options | {"lam": method.defaults["lam"]}
    return float(method.settle_options(options)["lam"])
