"""`avgaze predict`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import typer

from avgaze.flows.cli import console
from avgaze.flows.cli.evaluate import NOT_FOR_CROPPING, CheckpointPath
from avgaze.flows.cli.options import takes_settings
from avgaze.flows.settings import Settings
from avgaze.labelers.errors import UserError
from avgaze.pipeline.outputs import Output
from avgaze.pipeline.settings import LabelerSettings
from avgaze.pipeline.sources.clips import ClipError, Footage
from avgaze.trainer.settings import require_trainer


@takes_settings(LabelerSettings, without=NOT_FOR_CROPPING)
def predict(
    checkpoint: CheckpointPath,
    video: Annotated[Path, typer.Argument(help="A video file.")],
    settings: Settings,
    out: Annotated[Path | None, typer.Option(help="A .csv or .parquet file. Default: NAME-gaze.csv here.")] = None,
    arrows: Annotated[
        Path | None, typer.Option(help="Also write an .mp4 file with the predictions drawn on it.")
    ] = None,
    inputs: Annotated[
        Literal["both", "picture", "sound"] | None, typer.Option(help="Default: whichever is there at each moment.")
    ] = None,
) -> None:
    """Write the speaker's head pose and gaze once a chunk's length. Where the face is lost, go on from sound."""
    require_trainer()
    out = out or Path(f"{video.stem}-gaze.csv")
    from avgaze.trainer.prediction.outputs import arrows_output, table_output

    _check_output(table_output(out), (".csv", ".parquet"), video)
    if arrows:
        _check_output(arrows_output(arrows), (".mp4",), video)
    import pyarrow.csv
    import pyarrow.parquet

    from avgaze.flows.cli.figures import progress
    from avgaze.pipeline.video.container import probe
    from avgaze.trainer.checkpoint import load_checkpoint
    from avgaze.trainer.croppers import load_croppers
    from avgaze.trainer.model import pick_device
    from avgaze.trainer.prediction import inference
    from avgaze.trainer.prediction.arrows import write_arrows

    loaded = load_checkpoint(checkpoint, pick_device(settings.device))
    usable, footage, predictions = inference.usable_inputs(loaded, inputs), Footage(video, video.name), []
    shape = loaded.model.architecture.shape
    try:
        info = probe(video, needs_audio="picture" not in usable)
        if not (total := sum(map(len, inference.window_ranges(info, shape)))):
            raise ClipError("too_short", f"it is shorter than a chunk's {1000 * shape.seconds:.0f} ms")
        labelers = load_croppers(settings, loaded.origin.labelers)
        with progress("Predicting", total) as advance:
            for prediction in inference.predict(loaded, footage, info, labelers, usable):
                predictions.append(prediction)
                advance(1)
        with table_output(out).writing() as part:
            write = pyarrow.csv.write_csv if out.suffix.lower() == ".csv" else pyarrow.parquet.write_table
            write(inference.to_table(predictions, shape), str(part))
        counts = ", ".join(
            f"{name} {count}" for name, count in Counter(each.inputs for each in predictions).most_common()
        )
        console.out.print(f"Wrote {len(predictions):,} rows to {out}. By input: {counts}.")
        if arrows:
            with progress("Drawing", total) as advance, arrows_output(arrows).writing() as part:
                write_arrows(footage, info, shape, predictions, part, advance)
            console.out.print(f"Wrote {arrows}")
    except ClipError as error:
        raise UserError(f"{video}: {error.detail}") from None


def _check_output(output: Output, suffixes: tuple[str, ...], video: Path) -> None:
    flag, path = output.flag, output.path
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise UserError(f"{flag} must name a file that ends in {' or '.join(suffixes)}.")
    if path.exists() and path.samefile(video):
        raise UserError(f"{flag} would overwrite the video itself.")
    if not path.parent.is_dir():
        raise UserError(f"{flag}: there is no folder {path.parent}.")
    output.check()
