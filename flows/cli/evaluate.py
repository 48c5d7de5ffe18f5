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
    from avgaze.pipeline.corpus.snapshot import Snapshot
    from avgaze.trainer.benchmarks.inputs import Framing
    from avgaze.trainer.benchmarks.samples import Benchmark
    from avgaze.trainer.checkpoint import Origin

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
    version: Annotated[
        str | None, typer.Option(help="Read this label version. Default: the run's, or a named corpus's current one.")
    ] = None,
    where: Annotated[str | None, typer.Option(help="Evaluate only on chunks that meet this SQL condition.")] = None,
    gaze360: Annotated[Path | None, _folder_of("Gaze360")] = None,
    mpii: Annotated[Path | None, _folder_of("MPIIFaceGaze")] = None,
    cave: Annotated[Path | None, _folder_of("Columbia Gaze")] = None,
    dgw: Annotated[Path | None, _folder_of("Driver Gaze in the Wild")] = None,
    as_json: AsJson = False,
) -> None:
    """Evaluate a checkpoint on a corpus's test split, or on the paper's benchmarks, beside controls."""
    require_trainer()
    from avgaze.flows.cli.figures import progress, show_tables
    from avgaze.trainer.checkpoint import load_checkpoint
    from avgaze.trainer.evaluation.agreement import measure_agreement
    from avgaze.trainer.evaluation.protocols import applies, passes, run_protocols
    from avgaze.trainer.model import pick_device

    folders = {"gaze360": gaze360, "mpii": mpii, "cave": cave, "dgw": dgw}
    benchmarks = [_read_benchmark(name, folder) for name, folder in folders.items() if folder]
    loaded = load_checkpoint(checkpoint, pick_device(settings.device))
    for benchmark in benchmarks:
        if not applies(loaded.model, benchmark):
            raise UserError(f"{loaded.path} only listens, and this copy of {benchmark.name} has no sound.")
    tables = []
    if corpus or version or where or manifest is not None or not benchmarks:
        tables = measure_agreement(loaded, _snapshot(loaded.origin, corpus, manifest, version), where)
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
    """Train and evaluate the paper's ablations: its Table 5, and fewer frames. The same command resumes."""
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


def _snapshot(origin: "Origin", corpus: str | None, manifest: int | None, version: str | None) -> "Snapshot":
    """Open the corpus to evaluate on. What is not named is as the model was trained."""
    from avgaze.pipeline.corpus.reader import refreshed
    from avgaze.pipeline.corpus.snapshot import open_corpus
    from avgaze.trainer.evaluation.agreement import held_out_split
    from avgaze.trainer.training.run import at_version, first_snapshot

    if corpus:
        return at_version(open_corpus(corpus, manifest), version)
    name_it = (
        f"Name the corpus: avgaze evaluate CHECKPOINT CORPUS --manifest {origin.manifest} --version {origin.version}"
    )
    if "://" in origin.corpus:  # a checkpoint may be a stranger's, and must not choose which host is called
        raise UserError(f"The model was trained on {origin.corpus}. {name_it}")
    changed = UserError(f"The model was trained on {origin.corpus}, which is gone or changed. {name_it}")
    is_as_trained = manifest is None and version is None
    try:
        snapshot = first_snapshot(origin, origin.corpus) if is_as_trained else open_corpus(origin.corpus, manifest)
    except UserError as error:
        raise changed from error
    if snapshot is None:
        raise changed
    if is_as_trained:
        return refreshed(snapshot, [held_out_split(snapshot)])
    return at_version(snapshot, version or origin.version)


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
