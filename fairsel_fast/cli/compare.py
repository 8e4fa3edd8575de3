"""`fairsel compare`."""

from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairsel_fast.cli.errors import keywords_as_flags
from fairsel_fast.cli.flags import takes_flags
from fairsel_fast.cli.options import (
    Coverage,
    Dataset,
    MaxCost,
    MinCount,
    TrainingFlags,
    applicable,
    goal_of,
    lam_of,
)
from fairsel_fast.cli.output import JsonFlag, exit_on_bad_input, print_json, show
from fairsel_fast.cli.progress import reporting

if TYPE_CHECKING:
    from fairsel_fast.training import Settings
    from fairsel_fast.training.comparison.calibrated import Calibrated

# These flags take a list, and each value gets a row.
SWEPT = ("lam", "balance")


def _sweep(text: str, default: str) -> Any:
    return typer.Option(help=f"{text} A row for each.", metavar="X,X", show_default=default)


@takes_flags
def compare(
    dataset: Dataset,
    methods: Annotated[
        str,
        typer.Option(
            metavar="M,M",
            help="erm, dro, sufficiency, parity, snn, eiil, fams, or all. With +platt or "
            "+isotonic, as in erm+platt, the method is calibrated by group on the validation rows.",
        ),
    ] = "all",
    seeds: Annotated[int, typer.Option(help="How many seeds, counting from 0.")] = 3,
    lam: Annotated[
        str | None, _sweep("Weights λ, or auto, for methods with one.", "by method")
    ] = None,
    balance: Annotated[str | None, _sweep("Strengths of balancing, 0 to 1.", "by data set")] = None,
    max_cost: MaxCost = None,
    min_count: MinCount = None,
    coverage: Coverage = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The folder for runs and figures.", show_default="runs/compare-DATASET"),
    ] = None,
    *,
    flags: TrainingFlags,
    as_json: JsonFlag = False,
) -> None:
    """Train several methods over several seeds, tabulate them and draw their curves."""
    from fairsel_fast import training
    from fairsel_fast.report.comparison import comparison_report
    from fairsel_fast.report.comparison_files import (
        PICTURES,
        check_folder,
        save_comparison,
        summary_of,
    )
    from fairsel_fast.training.distributed import is_main_process
    from fairsel_fast.training.folder import RUNS

    with (
        exit_on_bad_input(),
        keywords_as_flags(vars(flags)),
        reporting(quiet=not is_main_process()) as reporter,
    ):
        goal = goal_of(max_cost=max_cost, min_count=min_count, coverage=coverage)
        given = {"lam": lam, "balance": balance, **vars(flags)}
        rows = _rows(dataset, methods, given, goal.max_cost)
        out = out or RUNS / f"compare-{training.make_settings(dataset).name}"
        check_folder(out)
        comparison = training.compare(
            rows, out=out, seeds=seeds, **vars(goal), on_progress=reporter.advance
        )
        if not is_main_process():
            return
        save_comparison(comparison, out)

    if as_json:
        figures = {name: str(out / file) for name, file in PICTURES.items()}
        print_json({**summary_of(comparison), "figures": figures})
    else:
        show(comparison_report(comparison))
        typer.echo(f"Saved in {out}, with {', '.join(PICTURES.values())}")


def _rows(
    dataset: str, names: str, flags: dict[str, Any], max_cost: float
) -> list["Settings | Calibrated"]:
    """Each method with the flags that apply to it, once for each mix of the swept values."""
    from fairsel_fast.training import make_settings
    from fairsel_fast.training.comparison.calibrated import Calibrated
    from fairsel_fast.training.comparison.runner import usual_methods

    of_data = make_settings(dataset).data_options
    data_options = {name: x for name, x in flags.items() if x is not None and name in of_data}
    named: list[tuple[str, str | None]] = []
    for item in names.split(","):
        name, plus, calibration = map(str.strip, item.partition("+"))
        for method in usual_methods(dataset, **data_options) if name == "all" else [name]:
            named.append((method, calibration if plus else None))
    methods = list(dict.fromkeys(method for method, _ in named))
    taken = dict(zip(methods, applicable(dataset, methods, flags), strict=True))

    lists = {name: _numbers(name, flags[name]) for name in SWEPT if flags[name] is not None}
    rows: list[Settings | Calibrated] = []
    for method, maps in named:
        # λ changes fastest, so that the rows of one sweep stand together.
        swept = [name for name in reversed(lists) if name in taken[method]]
        for values in product(*(lists[name] for name in swept)):
            chosen = dict(zip(swept, values, strict=True))
            chosen |= {"max_cost": max_cost} if chosen.get("lam") == "auto" else {}
            settings = make_settings(dataset, method, **(taken[method] | chosen))
            rows.append(settings if maps is None else Calibrated(settings, maps))
    return rows


def _numbers(flag: str, text: str) -> list[Any]:
    try:
        return [lam_of(item) if flag == "lam" else float(item) for item in text.split(",")]
    except ValueError:
        raise ValueError(f"--{flag} takes numbers separated by commas, not {text!r}") from None
