"""The trainer's tables and progress on the terminal."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.table
from rich import box
from rich.progress import Progress

from avgaze.flows.cli import console
from avgaze.trainer.evaluation.figures import Estimate, Table

_MIN_COLUMNS = 150  # narrower, and rich would cut figures short


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a progress bar on a terminal. Yields the function that advances it."""
    with Progress(console=console.err, transient=True, disable=not console.err.is_terminal) as bar:
        task = bar.add_task(description, total=total)
        yield lambda count: bar.advance(task, count)


def show_tables(tables: list[Table], as_json: bool) -> None:
    """Print the tables, or their JSON."""
    if as_json:
        console.out.print(json.dumps([table.model_dump() for table in tables], indent=2))
        return
    for table in tables:
        columns = {name: [figure.labels[name] for figure in table.figures] for name in table.figures[0].labels}
        columns["n"] = [f"{figure.samples:,}" for figure in table.figures]
        columns[table.groups] = [f"{figure.groups:,}" for figure in table.figures]
        for name in ("model", "best_constant", "into_lens", "shuffled_audio"):
            if any(estimates := [getattr(figure, name) for figure in table.figures]):
                columns[name.replace("_", " ")] = list(map(_cell, estimates))
        columns["beats them"] = [figure.beats_controls for figure in table.figures]
        if any(figure.paper for figure in table.figures):
            columns["paper's"] = [f"{figure.paper:.2f}" if figure.paper else "" for figure in table.figures]
        shown = rich.table.Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for row in zip(*columns.values(), strict=True):
            shown.add_row(*row)
        console.out.print(table.title, style="bold")
        console.out.width, width = max(console.out.width, _MIN_COLUMNS), console.out.width
        console.out.print(shown)
        console.out.width = width
        console.out.print("\n".join(table.verdicts), style="bold")
        notes = [f"In brackets: 95% intervals, bootstrapped over {table.groups}.", *table.notes]
        if "paper's" in columns:
            notes.append("The last column is as the paper prints it, for its own model and data.")
        console.out.print("\n".join(notes), end="\n\n")


def _cell(estimate: Estimate | None) -> str:
    if estimate is None:
        return "no sound"
    return f"{estimate.mean:.1f}" + ("" if estimate.low is None else f" ({estimate.low:.1f}–{estimate.high:.1f})")
