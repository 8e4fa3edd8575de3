"""`fairsel audit`."""

from typing import Annotated

import typer

from fairsel_fast.cli.columns import Columns, File, errors_in_flags, takes_columns
from fairsel_fast.cli.output import JsonFlag, exit_on_bad_input, print_json, show


@takes_columns
def audit(
    file: File,
    columns: Columns,
    min_count: Annotated[
        int, typer.Option(help="Predicted positives that a group needs to have a precision.")
    ] = 1,
    positive_class: Annotated[int, typer.Option(help="The class whose precision counts.")] = 1,
    as_json: JsonFlag = False,
) -> None:
    """Measure how accuracy and each group's precision change as a model abstains."""
    with exit_on_bad_input():
        predictions = columns.read(file)

        from fairsel_fast.metrics import coverage_areas
        from fairsel_fast.report.tables import areas_report

        with errors_in_flags(predictions):
            areas = coverage_areas(
                **predictions.arguments, min_count=min_count, positive_class=positive_class
            )
    if as_json:
        print_json(areas.to_dict())
    else:
        show(areas_report(areas))
