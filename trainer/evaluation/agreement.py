"""The angle between a model's predictions and the teacher's labels on a corpus's test split.

The labels are a model's too, so this is agreement and not accuracy.
"""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from avgaze.labelers.errors import UserError
from avgaze.labelers.faces import Floats
from avgaze.labelers.geometry import degrees_between, degrees_between_poses, head_angles_deg
from avgaze.pipeline.corpus.manifest import Split
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.trainer.architecture import Architecture
from avgaze.trainer.checkpoint import Checkpoint
from avgaze.trainer.data.index import Index, id_digests, meets, read_index
from avgaze.trainer.data.loading import Batches
from avgaze.trainer.data.order import SamplerConfig
from avgaze.trainer.evaluation import paper
from avgaze.trainer.evaluation.controls import gaze_controls, head_controls
from avgaze.trainer.evaluation.figures import Table, derangement, figure, verdict
from avgaze.trainer.model import AVGaze, Prediction

BATCH_SIZE = 32
_YAW_BANDS_DEG = {
    "yaw under 15°": (0, 15),
    "yaw 15° to 30°": (15, 30),
    "yaw 30° to 60°": (30, 60),
    "yaw over 60°": (60, 91),
}
_FEW_VIDEOS = 10
_SUBJECTS = {"both": "From both inputs", "picture": "From the picture alone", "sound": "From sound alone"}


def held_out_split(corpus: Snapshot) -> Split:
    """Return the test split, or the validation split if the corpus has no test split."""
    for split in ("test", "validation"):
        if sum(shard.chunks for shard in corpus.manifest.version.shards_of(split)) >= 2:
            return split
    raise UserError(
        f"Manifest {corpus.manifest.number} has too few test chunks to evaluate on. Add some with `avgaze build "
        "VIDEO... --split test`, then name the corpus: avgaze evaluate CHECKPOINT CORPUS"
    )


def measure_agreement(checkpoint: Checkpoint, corpus: Snapshot, where: str | None = None) -> list[Table]:
    """Measure the angles to the teacher's labels: a table for gaze, and one for head pose if the model learnt it."""
    split = held_out_split(corpus)
    model, whole = checkpoint.model, read_index(corpus, split)
    _require_shape(model.architecture, corpus.manifest.recipe.chunk_frames)
    if len(whole := whole.where(meets(where, corpus, split, whole))) < 2:
        raise UserError(f"--where leaves {len(whole)} chunks of the {split} split, and at least 2 are needed.")
    index = whole.where(~np.isin(id_digests(whole.video_ids), checkpoint.trained_videos))
    if len(index) < 2:
        raise UserError(f"The model was trained on the videos of this {split} split. Evaluate it on another corpus.")
    batches = Batches(corpus, split, index, model.architecture, SamplerConfig(BATCH_SIZE)).epoch()
    video, audio = encode_all(model, ((batch.frames, batch.fbank) for batch in batches))
    inputs: dict[str, tuple[Tensor | None, Tensor | None]] = {}
    if "both" in checkpoint.learnt_inputs:
        inputs["both"] = video, audio
    if "picture" in checkpoint.learnt_inputs:
        inputs["picture"] = video, None
    if "sound" in checkpoint.learnt_inputs:
        inputs["sound"] = None, audio

    data = f"{split} split of {corpus.manifest.current}, manifest {corpus.manifest.number}"
    data += f", where {where}" if where else ""
    tables = {
        target: Table(title=f"{target}: degrees from the teacher's labels ({data})", groups="videos", figures=[])
        for target in ("Gaze", "Head rotation")[: 1 + checkpoint.knows_head_pose]
    }
    constant = _angles(Prediction(model.mean_head_pose, model.mean_gaze), index)
    donors, subsets = derangement(len(index)), _subsets(index)
    controls = {
        (target, subset): gaze_controls(index.gaze[among])
        if target == "Gaze"
        else head_controls(index.head_pose[among])
        for target in tables
        for subset, among in subsets.items()
    }
    for name, (video, audio) in inputs.items():
        angles = _angles(model.decode(model.fuse(video, audio)), index)
        shuffled = {} if audio is None else _angles(model.decode(model.fuse(video, audio[donors])), index)
        for target, table in tables.items():
            for subset, among in subsets.items():
                printed = (
                    paper.AVSPEECH_GAZE_FROM_AUDIO_DEG if (target, name, subset) == ("Gaze", "sound", "all") else None
                )
                scores = angles[target], constant[target], shuffled.get(target)
                labels = {"input": name, "chunks": subset}
                table.figures.append(figure(labels, among, index.video_ids, controls[target, subset], *scores, printed))
                if subset == "all":
                    table.verdicts.append(verdict(_SUBJECTS[name], table.figures[-1], table.groups))

    notes = tables["Gaze"].notes
    notes.append("This is agreement with model-made labels, not accuracy.")
    if split != "test":
        notes.append("The corpus has no test split. Validation chose the best checkpoint, so its figures flatter it.")
    if (videos := len(set(index.video_ids))) < _FEW_VIDEOS:
        notes.append(f"The split has few videos ({videos}), so the intervals understate the doubt.")
    if checkpoint.origin.settings.where and not where:
        notes.append("The model was trained with --where, and this is the whole split. `evaluate` takes --where too.")
    if len(index) < len(whole):
        notes.append(f"{len(whole) - len(index)} chunks were left out: the model was trained on their videos.")
    return list(tables.values())


def encode_all(model: AVGaze, batches: Iterable[tuple[Tensor, Tensor]]) -> tuple[Tensor | None, Tensor | None]:
    """Return the video and audio features of all these batches of frames and filterbanks."""
    device = model.mean_gaze.device
    encoded = [model.encode(frames.to(device), fbank.to(device)) for frames, fbank in batches]
    video, audio = (None if parts[0] is None else torch.cat(parts) for parts in zip(*encoded, strict=True))
    return video, audio


def _angles(prediction: Prediction, index: Index) -> dict[str, Floats]:
    return {
        "Gaze": degrees_between(prediction.gaze.cpu().numpy(), index.gaze),
        "Head rotation": degrees_between_poses(prediction.head_pose.cpu().numpy(), index.head_pose),
    }


def _subsets(index: Index) -> dict[str, NDArray[np.bool_]]:
    yaw = abs(head_angles_deg(index.head_pose)[:, 1])
    subsets = {"all": np.ones(len(index), bool)}
    subsets |= {name: (low <= yaw) & (yaw < high) for name, (low, high) in _YAW_BANDS_DEG.items()}
    subsets |= {"gaze measured": index.gaze_measured, "gaze not measured": ~index.gaze_measured}
    return {name: among for name, among in subsets.items() if among.any()}


def _require_shape(architecture: Architecture, frames: int) -> None:
    """A filterbank is scaled over its whole chunk, so a part of a longer one is not what the model learnt from."""
    learnt = architecture.shape.frames
    if frames < architecture.frames or (architecture.uses_audio and frames != learnt):
        raise UserError(
            f"This corpus's chunks have {frames} frames, and the model learnt from chunks of {learnt}. "
            f"Evaluate it on a corpus that was built with --chunk-frames {learnt}."
        )
