"""`fairsel bench`."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairsel_fast.cli.output import JsonFlag, exit_on_bad_input, print_json, show, warn

if TYPE_CHECKING:
    from fairsel_fast.bench.timing import Timing


class Benchmark(StrEnum):
    regularizer = "regularizer"
    head = "head"
    areas = "areas"


class Dtype(StrEnum):
    float16 = "float16"
    bfloat16 = "bfloat16"
    float32 = "float32"
    float64 = "float64"


def _flag(help: str, *names: str, **options: Any) -> Any:
    return typer.Option(*names, help=help, show_default=False, **options)


def bench(
    task: Annotated[
        Benchmark, typer.Argument(help="sufficiency_loss, SufficiencyHead or coverage_areas.")
    ],
    shape: Annotated[
        list[str] | None,
        _flag("Rows, width and groups; 4096,80,2 by default. Repeatable.", metavar="N,H,G"),
    ] = None,
    rows: Annotated[
        list[int] | None, _flag("For the areas; 2000000 by default. Repeatable.", metavar="N")
    ] = None,
    classes: Annotated[int | None, _flag("Of the label; 2 by default.", min=2, max=10**6)] = None,
    exact: Annotated[bool, _flag("The expectation over groups, not a draw.", "--exact")] = False,
    dtype: Annotated[Dtype, typer.Option(help="Of the features or the scores.")] = Dtype.float32,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.", metavar="D")] = "cpu",
    cuda_graph: Annotated[
        bool, _flag("Replay each step from a CUDA graph.", "--cuda-graph")
    ] = False,
    no_compile: Annotated[
        bool,
        _flag(
            "Leave out the rivals under torch.compile, which take seconds to build.", "--no-compile"
        ),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Time our kernels against the fastest rivals, on generated rows of your own shape."""
    with exit_on_bad_input():
        of_steps = {"--shape": shape, "--classes": classes, "--exact": exact}
        of_steps |= {"--cuda-graph": cuda_graph, "--no-compile": no_compile}
        for flag, value in (of_steps if task is Benchmark.areas else {"--rows": rows}).items():
            if value:
                raise ValueError(f"{flag} does not apply to `bench {task}`")
        shapes = list(map(_sizes, shape or ["4096,80,2"]))

        import torch

        from fairsel_fast.bench import areas, regularizer
        from fairsel_fast.bench.timing import hardware, keep_freed_memory

        facts, kind = hardware(device), getattr(torch, dtype)
        if cuda_graph and device == "cpu":
            raise ValueError("--cuda-graph needs --device cuda")
        runs: list[Callable[[], Timing]]
        if task is Benchmark.areas:
            sizes = [areas.checked_rows(count, device) for count in rows or [2_000_000]]
            runs = [partial(areas.time_areas, count, kind, device) for count in sizes]
        else:
            logits = classes if classes and classes > 2 else 1
            cases = [regularizer.Case(*each, logits, exact, kind, device) for each in shapes]
            time = regularizer.time_head if task is Benchmark.head else regularizer.time_regularizer
            runs = [
                partial(time, case, compiled=not no_compile, graph=cuda_graph) for case in cases
            ]
            keep_freed_memory()
        _run(runs, facts, as_json)


def _sizes(shape: str) -> tuple[int, int, int]:
    try:
        rows, width, groups = map(int, shape.split(","))
    except ValueError:
        raise ValueError(
            f"--shape must be rows, width and groups, such as 4096,80,2, not {shape!r}"
        ) from None
    return rows, width, groups


def _run(runs: Iterable[Callable[[], "Timing"]], facts: dict[str, Any], as_json: bool) -> None:
    from fairsel_fast.report.bench import timing_report

    results = []
    for run in runs:
        results.append(timing := run())
        for note in timing.notes:
            warn(note)
        if not as_json:
            show(timing_report(timing))
    if as_json:
        print_json({"results": [timing.to_dict() for timing in results], **facts})
    else:
        typer.echo(
            f"Generated rows; every rival's results agreed with ours. Medians on {facts['device']} "
            f"({facts['cpu_isa']}, {facts['threads']} threads), torch {facts['torch']}."
        )
