"""The paper's ablations: what supervises the model (its Table 5), and how many frames it is given."""

from pathlib import Path
from typing import Any

from avgaze.pipeline.corpus.reader import refreshed
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.trainer.benchmarks.inputs import Framing
from avgaze.trainer.benchmarks.samples import Benchmark
from avgaze.trainer.checkpoint import load_checkpoint
from avgaze.trainer.evaluation import paper
from avgaze.trainer.evaluation.agreement import held_out_split, measure_agreement
from avgaze.trainer.evaluation.figures import Table, verdict
from avgaze.trainer.evaluation.protocols import applies, run_protocols
from avgaze.trainer.model import pick_device
from avgaze.trainer.settings import TrainSettings
from avgaze.trainer.training.fitting import train
from avgaze.trainer.training.run import at_version

_FULL: dict[str, Any] = {"variant": "audio-visual", "supervision": "both", "frames": None}
_SUPERVISIONS: dict[str, dict[str, Any]] = {
    "gaze": _FULL | {"variant": "temporal", "supervision": "gaze"},
    "head pose": _FULL | {"variant": "temporal", "supervision": "head-pose"},
    "audio": _FULL | {"variant": "audio"},
    "gaze + head pose": _FULL | {"variant": "temporal"},
    "gaze + head pose + audio": _FULL,
}
_PAPER_FRAMES = (1, 3, 5, 7)


def ablations_for(chunk_frames: int) -> dict[str, dict[str, Any]]:
    """Return each ablation's settings by its name. The last, with all frames, is the full model's run again."""
    counts = [*(count for count in _PAPER_FRAMES if count < chunk_frames), chunk_frames]
    return _SUPERVISIONS | {f"{count} frame{'s' * (count > 1)}": _FULL | {"frames": count} for count in counts}


def run_ablations(
    corpus: Snapshot,
    settings: TrainSettings,
    folder: Path,
    device: str = "auto",
    gaze360: tuple[Benchmark, list[Framing]] | None = None,
) -> list[Table]:
    """Train or resume each ablation in the folder, and evaluate them all."""
    corpus = at_version(corpus, settings.version)
    split = held_out_split(corpus)
    agreement = Table(title=f"Gaze: degrees from the teacher's labels ({split} split)", groups="videos", figures=[])
    probed = Table(title="Gaze360: gaze error in degrees (linear probe)", groups="people", figures=[])
    probed.notes.append("The paper used a subset of the test set that it does not name.")
    probed.notes.append(f"Gaze360 has no sound, so the paper's {paper.ABLATIONS['audio']}° for audio has no row.")
    for name, changes in ablations_for(corpus.manifest.recipe.chunk_frames).items():
        ablated = settings.training().model_copy(update=changes)
        run = train(corpus, ablated, device=device, runs=folder)
        checkpoint, labels = load_checkpoint(run, pick_device(device)), {"ablation": name}
        overall = measure_agreement(checkpoint, refreshed(corpus, [split]), settings.where)[0].figures[0]
        agreement.figures.append(overall.model_copy(update={"labels": labels, "paper": None}))
        agreement.verdicts.append(verdict(name, overall, agreement.groups))
        if gaze360 and applies(checkpoint.model, gaze360[0]):
            figures = run_protocols(checkpoint.model, *gaze360).figures
            *_, fullest = (f for f in figures if (f.labels["method"], f.labels["subset"]) == ("linear", "all"))
            probed.figures.append(fullest.model_copy(update={"labels": labels, "paper": paper.ABLATIONS.get(name)}))
            probed.verdicts.append(verdict(name, fullest, probed.groups))
    if gaze360:
        return [agreement, probed]
    printed = ", ".join(f"{name} {degrees}°" for name, degrees in paper.ABLATIONS.items())
    agreement.notes.append(f"The paper's Table 5 is on Gaze360, which --gaze360 adds. Its figures: {printed}.")
    return [agreement]
