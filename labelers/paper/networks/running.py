"""Loading a teacher's network on a device, and running samples through it."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from avgaze.labelers.errors import UserError
from avgaze.labelers.paper import Sample
from avgaze.labelers.paper.networks.checkpoints import WrongFile, load_checkpoint
from avgaze.labelers.paper.weights import TEACHERS

# Frames differ in size, and the search for landmarks ends in short batches, which are padded.
_GPU_BATCH = {"detector": 1, "landmarks": 8, "head_pose": 32, "gaze": 32}
_TRIAL_SIDE_PX = {"detector": 256, "landmarks": 256, "head_pose": 256, "gaze": 224}
_UNIGAZE = {"unigaze": (16, 768, 12, 12), "unigaze-l16": (16, 1024, 24, 16), "unigaze-h14": (14, 1280, 32, 16)}


class BatchedNetwork:
    """Runs samples in batches of one fixed size, so that an answer does not depend on the rest of its batch.

    Kernels are chosen by the shape of a batch, and differ in their rounding. So a short batch is padded, and the CPU,
    which gains little from batches, takes one sample at a time.
    """

    def __init__(self, name: str, module: nn.Module, device: str, batch_size: int) -> None:
        self.name, self.module, self.device, self.batch_size = name, module, device, batch_size

    def __call__(self, samples: Sequence[Sample]) -> list[np.ndarray]:
        by_shape = defaultdict(list)  # padding an image to a larger neighbour would change its answer
        for index, sample in enumerate(samples):
            by_shape[tuple(part.shape for part in sample)].append(index)
        answers: dict[int, np.ndarray] = {}
        for waiting in by_shape.values():
            while waiting:
                batch = waiting[: self.batch_size]
                if (done := self._run([samples[index] for index in batch])) is None:
                    self._shrink()
                else:
                    answers.update(zip(batch, done, strict=False))  # leaves out the padding
                    del waiting[: len(batch)]
        return [answers[index] for index in range(len(samples))]

    def try_out(self) -> None:
        """Run once: weights load even on a GPU for which torch or torchvision has no kernels."""
        try:
            self([blank_sample(self.name)])
        except RuntimeError as error:
            raise _does_not_run(self.name, self.device, error) from None

    @torch.inference_mode()
    def _run(self, batch: list[Sample]) -> list[np.ndarray] | None:
        """None when memory ran out. The failed batch's tensors are free only once this has returned."""
        padded = batch + batch[-1:] * (self.batch_size - len(batch))
        try:
            parts = [torch.from_numpy(np.stack(part)).to(self.device) for part in zip(*padded, strict=True)]
            answers = self.module(*parts)
            return [a.cpu().numpy() for a in answers] if isinstance(answers, list) else list(answers.cpu().numpy())
        except RuntimeError as error:
            if not _out_of_memory(error):
                raise
            return None

    def _shrink(self) -> None:
        if self.batch_size == 1:
            raise _no_room(self.name, self.device)
        self.batch_size //= 2
        torch.cuda.empty_cache()


def load_network(name: str, weights_dir: Path | None, device: str) -> BatchedNetwork:
    """Load a teacher's checkpoint onto a device. Raises UserError if the file is wrong or the device cannot run it."""
    teacher = TEACHERS[name]
    checkpoint = next(iter(teacher.files(weights_dir).values()))
    module = build_network(name)
    try:
        load_checkpoint(module, checkpoint)
    except WrongFile as error:
        users_own = weights_dir and checkpoint.is_relative_to(weights_dir)
        hint = ("" if users_own else "Delete this cached copy. ") + teacher.hint(weights_dir, checkpoint)
        raise UserError(f"{checkpoint} is not the weights of {name}: it {error}. {hint}") from None
    network = on_device(name, module, device)
    if device != "cpu":
        network.try_out()
    return network


def blank_sample(name: str) -> Sample:
    """Make a black input of the right shape for a teacher."""
    side = _TRIAL_SIDE_PX[role := TEACHERS[name].role]
    image = np.zeros((side, side, 3), np.uint8)
    return (image, np.array([0, 0, side, side], np.float32)) if role == "head_pose" else (image,)


def on_device(name: str, module: nn.Module, device: str) -> BatchedNetwork:
    """Move a module to a device, and give it that device's batch size."""
    try:
        if device != "cpu":
            torch.cuda.set_device(device)
            # Full float32, and the same kernels on every run. What TF32 does to these labels has not been measured.
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
            torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = False, True
        module = module.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    except RuntimeError as error:
        if _out_of_memory(error):
            raise _no_room(name, device) from None
        raise _does_not_run(name, device, error) from None
    return BatchedNetwork(name, module, device, 1 if device == "cpu" else _GPU_BATCH[TEACHERS[name].role])


def build_network(name: str) -> nn.Module:
    """Build a teacher's untrained module. Each import takes a second or more, so only the needed one is made."""
    if name in ("s3fd", "fan"):
        from avgaze.labelers.paper.networks.faces import FanNetwork, S3fdNetwork

        return FanNetwork() if name == "fan" else S3fdNetwork()
    if name == "img2pose":
        from avgaze.labelers.paper.networks.img2pose import Img2PoseNetwork

        return Img2PoseNetwork()
    from avgaze.labelers.paper.networks.gaze import UniGaze, XGazeResNet18, XGazeResNet50

    if name in _UNIGAZE:
        return UniGaze(*_UNIGAZE[name])
    return XGazeResNet50() if name == "xgaze-resnet50" else XGazeResNet18()


def _out_of_memory(error: RuntimeError) -> bool:
    # cuDNN, cuBLAS and the CPU's allocator report it in their own words. With no room for any algorithm's workspace,
    # cuDNN says only that it found none.
    words = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED", "can't allocate memory", "unable to find an engine")
    return isinstance(error, torch.OutOfMemoryError) or any(word in str(error) for word in words)


def _no_room(name: str, device: str) -> UserError:
    return UserError(f"{device} has too little free memory for {name}. Free some, or choose another --device.")


def _does_not_run(name: str, device: str, error: RuntimeError) -> UserError:
    cause = str(error).partition("\n")[0][:200]
    return UserError(
        f"{name} does not run on {device} ({cause}). Check that the GPU is free and that torch and torchvision "
        "are built for it, or choose another --device."
    )
