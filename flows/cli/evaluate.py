"""`avgaze evaluate` and `avgaze ablate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from avgaze.flows.cli.options import takes_settings
from avgaze.flows.cli.train import Corpus, DeviceOption
from avgaze.flows.settings import Settings
from avgaze.labelers.errors import UserError
from avgaze.pipeline.outputs import require_folder
from avgaze.pipeline.settings import LabelerSettings
from avgaze.trainer.settings import TrainSettings, require_trainer

if TYPE_CHECKING:
    from avgaze.trainer.benchmarks.inputs import Framing
    from avgaze.trainer.benchmarks.samples import Benchmark
    from avgaze.trainer.checkpoint import Checkpoint
    from avgaze.trainer.evaluation.figures import Table

CheckpointPath = Annotated[Path, typer.Argument(help="A checkpoint, or a run's folder for its best one.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
NOT_FOR_CROPPING = ("head_pose", "gaze")


def _folder_of(name: str) -> Any:
    return typer.Option(help=f"The folder of {name}.", rich_help_panel="Benchmarks")


@takes_settings(LabelerSettings, without=NOT_FOR_CROPPING)
def evaluate(
    checkpoint: CheckpointPath,
    settings: Settings,
    corpus: Annotated[
        str | None, typer.Argument(help="Default: the manifest that was trained on, unless a benchmark is named.")
    ] = None,
    manifest: Annotated[int | None, typer.Option(help="Read this manifest of the corpus.")] = None,
    gaze360: Annotated[Path | None, _folder_of("Gaze360")] = None,
    mpii: Annotated[Path | None, _folder_of("MPIIFaceGaze")] = None,
    cave: Annotated[Path | None, _folder_of("Columbia Gaze")] = None,
    dgw: Annotated[Path | None, _folder_of("Driver Gaze in the Wild")] = None,
    as_json: AsJson = False,
) -> None:
    """Evaluate a checkpoint on a corpus's test split, or on the paper's benchmarks, beside two controls."""
    require_trainer()
    from avgaze.flows.cli.figures import progress, show_tables
    from avgaze.trainer.checkpoint import load_checkpoint
    from avgaze.trainer.evaluation.protocols import applies, passes, run_protocols
    from avgaze.trainer.model import pick_device

    folders = {"gaze360": gaze360, "mpii": mpii, "cave": cave, "dgw": dgw}
    benchmarks = [_read_benchmark(name, folder) for name, folder in folders.items() if folder]
    loaded = load_checkpoint(checkpoint, pick_device(settings.device))
    for benchmark in benchmarks:
        if not applies(loaded.model, benchmark):
            raise UserError(f"{loaded.path} only listens, and this copy of {benchmark.name} has no sound.")
    tables = _agreement(loaded, corpus, manifest) if corpus or manifest is not None or not benchmarks else []
    for benchmark in benchmarks:
        framings = _framings(benchmark, settings)
        with progress(f"Reading {benchmark.name}", len(framings) * len(passes(loaded.model, benchmark))) as advance:
            tables.append(run_protocols(loaded.model, benchmark, framings, advance))
    show_tables(tables, as_json)


@takes_settings(TrainSettings, DeviceOption, without=("variant", "frames", "supervision"))
def ablate(
    corpus: Corpus,
    settings: Settings,
    out: Annotated[Path | None, typer.Option(help="The folder for the runs. Default: CORPUS-runs.")] = None,
    gaze360: Annotated[Path | None, _folder_of("Gaze360, to probe each run on it as the paper does")] = None,
    as_json: AsJson = False,
) -> None:
    """Train and evaluate the paper's ablations: its Table 5, and 1, 3, 5 or 7 frames. The same command resumes."""
    require_trainer()
    from avgaze.flows.cli.figures import show_tables
    from avgaze.pipeline.corpus.snapshot import open_corpus
    from avgaze.trainer.evaluation.ablations import run_ablations
    from avgaze.trainer.training.run import runs_folder

    snapshot, probed = open_corpus(corpus), None
    require_folder(folder := out or runs_folder(snapshot))
    if gaze360:
        benchmark = _read_benchmark("gaze360", gaze360)
        probed = benchmark, _framings(benchmark, settings)
    show_tables(run_ablations(snapshot, settings, folder, settings.device, probed), as_json)


def _agreement(checkpoint: "Checkpoint", corpus: str | None, manifest: int | None) -> "list[Table]":
    from avgaze.pipeline.corpus.reader import refreshed
    from avgaze.pipeline.corpus.snapshot import open_corpus
    from avgaze.trainer.evaluation.agreement import held_out_split, measure_agreement
    from avgaze.trainer.training.run import was_trained_on

    origin = checkpoint.origin
    if corpus:
        return measure_agreement(checkpoint, open_corpus(corpus, manifest))
    name_it = f"Name the corpus: avgaze evaluate CHECKPOINT CORPUS --manifest {origin.manifest}"
    if "://" in origin.corpus:  # a checkpoint may be a stranger's, and must not choose which host is called
        raise UserError(f"The model was trained on {origin.corpus}. {name_it}")
    changed = UserError(f"The model was trained on {origin.corpus}, which is gone or changed. {name_it}")
    try:
        snapshot = open_corpus(origin.corpus, origin.manifest if manifest is None else manifest)
    except UserError as error:
        raise changed from error
    if manifest is None:
        if not was_trained_on(origin, snapshot):
            raise changed
        snapshot = refreshed(snapshot, [held_out_split(snapshot)])
    return measure_agreement(checkpoint, snapshot)


def _read_benchmark(name: str, folder: Path) -> "Benchmark":
    from avgaze.trainer.benchmarks.readers import READERS

    if not folder.is_dir():
        raise UserError(f"--{name}: there is no folder {folder}.")
    return READERS[name](folder)


def _framings(benchmark: "Benchmark", settings: Settings) -> "list[Framing]":
    from avgaze.flows.cli.figures import progress
    from avgaze.trainer.benchmarks.inputs import find_framings
    from avgaze.trainer.croppers import load_croppers

    labelers = load_croppers(settings)
    with progress(f"Finding faces in {benchmark.name}", len(benchmark.samples)) as advance:
        return find_framings(labelers, benchmark.samples, advance)
