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
from avgaze.trainer.evaluation.figures import Table
from avgaze.trainer.evaluation.protocols import applies, run_protocols
from avgaze.trainer.model import pick_device
from avgaze.trainer.settings import TrainSettings
from avgaze.trainer.training.fitting import train
from avgaze.trainer.training.run import run_name

_FULL: dict[str, Any] = {"variant": "audio-visual", "supervision": "both", "frames": 7}
ABLATIONS: dict[str, dict[str, Any]] = {
    "gaze": _FULL | {"variant": "temporal", "supervision": "gaze"},
    "head pose": _FULL | {"variant": "temporal", "supervision": "head-pose"},
    "audio": _FULL | {"variant": "audio"},
    "gaze + head pose": _FULL | {"variant": "temporal"},
    "gaze + head pose + audio": _FULL,
    "1 frame": _FULL | {"frames": 1},
    "3 frames": _FULL | {"frames": 3},
    "5 frames": _FULL | {"frames": 5},
    "7 frames": _FULL,  # the same run as above, which is found finished
}


def run_ablations(
    corpus: Snapshot,
    settings: TrainSettings,
    folder: Path,
    device: str = "auto",
    gaze360: tuple[Benchmark, list[Framing]] | None = None,
) -> list[Table]:
    """Train or resume each ablation in the folder, and evaluate them all."""
    split = held_out_split(corpus)
    agreement = Table(title=f"Gaze: degrees from the teacher's labels ({split} split)", groups="videos", figures=[])
    probed = Table(title="Gaze360: gaze error in degrees (linear probe)", groups="people", figures=[])
    probed.notes.append("The paper used a subset of the test set that it does not name.")
    probed.notes.append(f"Gaze360 has no sound, so the paper's {paper.ABLATIONS['audio']}° for audio has no row.")
    for name, changes in ABLATIONS.items():
        ablated = settings.training().model_copy(update=changes)
        run = train(corpus, ablated, folder / run_name(corpus, ablated), device)
        checkpoint, labels = load_checkpoint(run, pick_device(device)), {"ablation": name}
        overall = measure_agreement(checkpoint, refreshed(corpus, [split]))[0].figures[0]
        agreement.figures.append(overall.model_copy(update={"labels": labels, "paper": None}))
        if gaze360 and applies(checkpoint.model, gaze360[0]):
            figures = run_protocols(checkpoint.model, *gaze360).figures
            *_, fullest = (f for f in figures if (f.labels["method"], f.labels["subset"]) == ("linear", "all"))
            probed.figures.append(fullest.model_copy(update={"labels": labels, "paper": paper.ABLATIONS.get(name)}))
    if gaze360:
        return [agreement, probed]
    printed = ", ".join(f"{name} {degrees}°" for name, degrees in paper.ABLATIONS.items())
    agreement.notes.append(f"The paper's Table 5 is on Gaze360, which --gaze360 adds. Its figures: {printed}.")
    return [agreement]
