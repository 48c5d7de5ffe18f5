"""`avgaze label`: head pose and gaze for still pictures."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from avgaze.flows.cli import console
from avgaze.flows.cli.options import takes_settings
from avgaze.flows.settings import Settings
from avgaze.labelers.errors import UserError
from avgaze.pipeline.settings import LabelerSettings, LabellingSettings

if TYPE_CHECKING:
    from avgaze.pipeline.stills.scores import Score

_PROBLEMS_SHOWN = 5


@takes_settings(LabelerSettings, LabellingSettings, without=("max_pose_std", "teacher_check"))
def label(
    inputs: Annotated[
        list[Path], typer.Argument(help="Pictures, folders, or CSVs with a file column and optionally x0,y0,x1,y1.")
    ],
    out: Annotated[Path, typer.Option(help="The Parquet file to write.")],
    settings: Settings,
) -> None:
    """Label still pictures, and score the labelers where a CSV has true angles."""
    import pyarrow.parquet as pq
    from rich.progress import track

    from avgaze.pipeline.stills.inputs import list_stills
    from avgaze.pipeline.stills.labelling import to_table
    from avgaze.pipeline.stills.output import LABELERS_KEY, labels_output
    from avgaze.pipeline.stills.scores import score
    from avgaze.pipeline.stills.workers import label_all

    if out.suffix.lower() != ".parquet" or out.is_dir():
        raise UserError(f"--out must name a file that ends in .parquet, not {out}.")
    (output := labels_output(out)).check(inputs)
    stills = list_stills(inputs)
    choice = settings.choice()
    with output.writing() as unfinished:  # entered first, so that a folder that cannot be written shows at once
        made, hidden = label_all(stills, settings, settings.workers), not console.err.is_terminal
        labels = list(track(made, "Labelling", len(stills), console=console.err, transient=True, disable=hidden))
        problems = [f"{row.file}: {row.problem}" for row in labels if row.problem]
        for problem in problems[:_PROBLEMS_SHOWN]:
            console.err.print(problem, style="yellow")
        if len(problems) == len(labels):
            raise UserError("No picture could be labelled, so nothing was written.")
        table = to_table(labels).replace_schema_metadata({LABELERS_KEY: choice.model_dump_json()})
        pq.write_table(table, unfinished)

    for one in score(stills, labels):
        _print_score(one)
    measured = sum(row.gaze_measured for row in labels)
    console.out.print(
        f"Labelled {len(labels) - len(problems)} of {len(labels)} pictures, {measured} with measured gaze: {out}"
    )
    if problems:
        console.out.print("Its problem column says why the others have no label.")


def _print_score(score: "Score") -> None:
    from rich.table import Column, Table

    numbers = (Column(name, justify="right") for name in ("pictures", "error", "constant", *score.axes))
    table = Table("", *numbers, box=None)
    for row in score.rows:
        errors = (row.error, row.constant_error, *row.axis_errors)
        table.add_row(row.group, str(row.images), *(f"{error:.2f}°" for error in errors))
    table.add_row("correlation", "", "", "", *("" if math.isnan(r) else f"{r:.2f} " for r in score.correlations))
    console.out.print(score.title, table, "", sep="\n")
