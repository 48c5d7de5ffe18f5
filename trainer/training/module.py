"""What Lightning trains: one step, one validation, the optimiser and the data."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor
from torchmetrics import MeanMetric

from avgaze.labelers.errors import UserError
from avgaze.labelers.geometry import degrees_between, degrees_between_poses, head_direction, unit
from avgaze.trainer.architecture import Architecture
from avgaze.trainer.checkpoint import describe
from avgaze.trainer.data.index import gaze_weights, id_digests, pose_weights
from avgaze.trainer.data.loading import Batch, Batches
from avgaze.trainer.data.order import SamplerConfig
from avgaze.trainer.model import AVGaze, Prediction
from avgaze.trainer.training.run import Run
from avgaze.trainer.training.splits import Splits

_WEIGHT_DECAY = 0.01
_WARM_UP_SHARE = 0.05
_LIGHT_JITTER = 0.2
_METRICS = ("train_loss", "validation_loss", "validation_gaze_deg", "validation_head_deg")


class Training(lightning.LightningModule):
    """Trains AV-Gaze on a run's splits, so that a resumed run takes the same steps as an unbroken one."""

    def __init__(self, run: Run, splits: Splits, loaders: int) -> None:
        super().__init__()
        self.run, self.splits, self.loaders = run, splits, loaders
        self.settings = settings = run.record.settings
        architecture = Architecture.of(settings, run.record.shape)
        mirror = settings.mirror and architecture.uses_video
        sampler = SamplerConfig(settings.batch_size, settings.ranks, run.record.lanes, settings.train_seed, mirror)
        self.steps_per_epoch = sampler.steps_per_epoch(len(splits.first.train))
        self.sampler = replace(sampler, steps=self.steps_per_epoch)
        self.trained_videos = id_digests(sorted(set(splits.train.video_ids)))
        torch.manual_seed(settings.train_seed)
        self.model = AVGaze(architecture)
        self.model.mean_head_pose.copy_(torch.from_numpy(splits.train.head_pose.mean(0, dtype=float)))
        self.model.mean_gaze.copy_(torch.from_numpy(unit(splits.train.gaze.mean(0, dtype=float))))
        weights = pose_weights(splits.train.head_pose) if settings.weight_by_pose else np.ones(len(splits.train))
        self.row_weights: Tensor
        self.register_buffer("row_weights", torch.from_numpy(weights).float(), persistent=False)
        confidence = splits.train.gaze_confidence
        weights = gaze_weights(confidence) if settings.weight_by_gaze_confidence else np.ones(len(confidence))
        self.gaze_weights: Tensor
        self.register_buffer("gaze_weights", torch.from_numpy(weights).float(), persistent=False)
        self.means = torch.nn.ModuleDict({name: MeanMetric(nan_strategy="disable") for name in _METRICS})
        self.history: list[dict[str, float]] = []
        self.comparable_from = 0  # the first place in the history that was validated on the present chunks

    def training_step(self, batch: Batch, _: int) -> Tensor:
        # Seeded by the step, so that a resumed run draws what an unbroken one would have.
        seeds = np.random.SeedSequence([self.settings.train_seed, self.global_step, self.global_rank])
        torch.manual_seed(seeds.generate_state(1).item())
        video, audio = self.model.encode(_jitter_light(batch.frames), batch.fbank)
        if video is not None and audio is not None:
            draw, share = torch.rand(len(video), 1, device=self.device), self.settings.modality_dropout / 2
            video, audio = video * (draw >= share), audio * (draw < 1 - share)
        prediction = self.model.decode(self.model.fuse(video, audio))
        losses = self._losses(prediction, batch, self.gaze_weights[batch.rows]) * self.row_weights[batch.rows]
        self.means["train_loss"](losses.detach())
        self.log("step_loss", losses.mean(), batch_size=len(losses))
        return losses.mean()

    def validation_step(self, batch: Batch, _: int) -> None:
        prediction = self.model(batch.frames, batch.fbank)
        self.means["validation_loss"](self._losses(prediction, batch))
        for name, angles in (
            ("validation_gaze_deg", degrees_between(prediction.gaze.cpu().numpy(), batch.gaze.cpu().numpy())),
            (
                "validation_head_deg",
                degrees_between_poses(prediction.head_pose.cpu().numpy(), batch.head_pose.cpu().numpy()),
            ),
        ):
            self.means[name](torch.from_numpy(angles).to(self.device))

    def on_validation_epoch_end(self) -> None:
        means = {name: float(metric.compute()) for name, metric in self.means.items()}  # type: ignore[operator]
        for metric in self.means.values():
            metric.reset()  # type: ignore[operator]
        if not math.isfinite(means["validation_loss"]):
            raise UserError("Training diverged: the loss is not a number. Try a lower --learning-rate.")
        self.log_dict(means, sync_dist=True)
        self.history.append({"epoch": len(self.history) + 1, **means})

    def _losses(self, prediction: Prediction, batch: Batch, gaze_weights: Tensor | float = 1) -> Tensor:
        gaze = batch.gaze
        if self.settings.supervision == "head-pose":  # the paper's rule for when there is no gaze label
            gaze = torch.from_numpy(head_direction(batch.head_pose.cpu().numpy())).to(gaze)
        pose_loss, gaze_loss = self.model.losses(prediction, batch.head_pose, gaze)
        gaze_loss = gaze_loss * gaze_weights
        return gaze_loss if self.settings.supervision == "gaze" else pose_loss + gaze_loss

    def configure_optimizers(self) -> Any:
        total = self.steps_per_epoch * self.settings.epochs
        warm_up = max(1, round(total * _WARM_UP_SHARE))
        rate = self.settings.learning_rate
        optimizer = torch.optim.AdamW(self.parameters(), rate, weight_decay=_WEIGHT_DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min(1, (step + 1) / warm_up) * (1 + math.cos(math.pi * step / total)) / 2
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def train_dataloader(self) -> "_Epochs":
        on_gpu = self.device.type == "cuda"
        batches = Batches(
            self.splits.corpus, "train", self.splits.train, self.model.architecture, self.sampler, self.loaders, on_gpu
        )

        def from_current_step() -> Iterator[Batch]:
            epoch, step = divmod(self.global_step, self.steps_per_epoch)
            yield from batches.epoch(epoch, self.global_rank, step)

        return _Epochs(from_current_step, len(batches))

    def val_dataloader(self) -> "_Epochs":
        sampler, index = replace(self.sampler, seed=None, mirror=False, steps=None), self.splits.validation
        batches = Batches(self.splits.corpus, "validation", index, self.model.architecture, sampler, self.loaders)
        return _Epochs(lambda: batches.epoch(rank=self.global_rank), len(batches))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        about = describe(self.run.record, self.model.architecture, len(self.history), self.trained_videos)
        validation = {"validation_chunks": len(self.splits.validation), "comparable_from": self.comparable_from}
        checkpoint["avgaze"] = about | validation | {"history": self.history}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        about = checkpoint["avgaze"]
        self.history = about["history"]
        self.trained_videos = about["trained_videos"].numpy()  # the weights have seen those that are gone too
        is_same = about.get("validation_chunks", len(self.splits.first.validation)) == len(self.splits.validation)
        self.comparable_from = about.get("comparable_from", 0) if is_same else len(self.history)


@dataclass
class _Epochs:
    start: Callable[[], Iterator[Batch]]
    steps: int

    def __iter__(self) -> Iterator[Batch]:
        return self.start()

    def __len__(self) -> int:
        return self.steps


def _jitter_light(frames: Tensor) -> Tensor:
    """Vary each chunk's contrast and brightness. Nothing is shifted or scaled: that would change the labels."""
    contrast, brightness = (2 * torch.rand(2, len(frames), 1, 1, 1, 1, device=frames.device) - 1) * _LIGHT_JITTER
    return (frames * (1 + contrast)).add_(127.5 * (brightness - contrast)).clamp_(0, 255)
