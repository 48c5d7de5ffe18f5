"""Loading a teacher's network on a device, and running samples through it."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from avgaze.labelers.errors import UserError
from avgaze.labelers.paper import Sample
from avgaze.labelers.paper.networks.checkpoints import WrongFile, load_checkpoint
from avgaze.labelers.paper.networks.pixels import to_device, to_host, warp
from avgaze.labelers.paper.networks.trial import PATCH_PX, gap_deg, trial_samples
from avgaze.labelers.paper.weights import TEACHERS

# Frames differ in size, and the search for landmarks ends in short batches, which are padded.
GPU_BATCH = {"detector": 1, "landmarks": 16, "head_pose": 16, "gaze": 32}
MAX_16_BIT_GAP_DEG = 0.25  # from float32, on any of the trial's faces
_UNIGAZE = {"unigaze": (16, 768, 12, 12), "unigaze-l16": (16, 1024, 24, 16), "unigaze-h14": (14, 1280, 32, 16)}


class BatchedNetwork:
    """Runs samples in batches of one fixed size, so that an answer does not depend on the rest of its batch.

    Kernels are chosen by the shape of a batch, and differ in their rounding. So a short batch is padded, and the CPU,
    which gains little from batches, takes one sample at a time.
    """

    def __init__(self, name: str, module: nn.Module, device: str, batch_size: int) -> None:
        self.name, self.module, self.device, self.batch_size = name, module, device, batch_size
        self.role, self.dtype = TEACHERS[name].role, torch.float32
        self.verdict: str | None = None  # what `try_out` chose and why, as a sentence for the log

    def __call__(self, samples: Sequence[Sample]) -> list[np.ndarray]:
        answers = self._answers(samples, self.dtype)
        if self.dtype != torch.float32:
            # 16 bits can overflow on a face unlike the trial's. Its neighbours in the batch keep their answers.
            again = [index for index, answer in enumerate(answers) if not np.isfinite(answer).all()]
            for index, answer in zip(again, self._answers([samples[i] for i in again], torch.float32), strict=True):
                answers[index] = answer
        return answers

    def try_out(self, short_dtype: torch.dtype) -> None:
        """Run on the trial's faces, and from now on in this 16-bit type if its answers agree with those in float32.

        Raises UserError if the network does not run: weights load even on a GPU for which torch has no kernels.
        """
        samples = trial_samples(self.role)
        try:
            exact = self._answers(samples, torch.float32)
        except RuntimeError as error:
            raise _does_not_run(self.name, self.device, error) from None
        if self.role == "detector":  # it answers with boxes, which have no error in degrees
            return
        try:
            gap = gap_deg(self.role, np.array(self._answers(samples, short_dtype), float), np.array(exact, float))
            found = f"differs from float32 by up to {gap:.3f}°, and {MAX_16_BIT_GAP_DEG}° is allowed"
            if np.isnan(gap):
                found = "could not be compared with float32, because a trial face got no answer"
        except RuntimeError:
            gap, found = np.nan, "does not run there"
        self.dtype = short_dtype if gap <= MAX_16_BIT_GAP_DEG else torch.float32
        chosen, tried = (str(dtype).removeprefix("torch.") for dtype in (self.dtype, short_dtype))
        self.verdict = f"{self.name} runs in {chosen} on {self.device}: {tried} {found}."

    def _answers(self, samples: Sequence[Sample], dtype: torch.dtype) -> list[np.ndarray]:
        by_shape = defaultdict(list)  # padding an image to a larger neighbour would change its answer
        for index, sample in enumerate(samples):
            by_shape[tuple(part.shape for part in sample)].append(index)
        answers: dict[int, np.ndarray] = {}
        for indices in by_shape.values():
            while (done := self._run([samples[index] for index in indices], dtype)) is None:
                self._shrink()
            answers.update(zip(indices, done, strict=False))  # leaves out the padding
        return [answers[index] for index in range(len(samples))]

    @torch.inference_mode()
    def _run(self, samples: list[Sample], dtype: torch.dtype) -> list[np.ndarray] | None:
        """None when memory ran out. The failed batch's tensors are free only once this has returned.

        No answer is fetched until all batches are queued, so each is prepared and copied while those before it run.
        """
        size = self.batch_size
        padded = samples + samples[-1:] * (-len(samples) % size)
        try:
            answers = [self._queue(padded[at : at + size], dtype) for at in range(0, len(padded), size)]
            if isinstance(answers[0], list):
                return [to_host(answer) for batch in answers for answer in batch]
            return list(to_host(torch.cat(answers).float()))
        except RuntimeError as error:
            if not _out_of_memory(error):
                raise
            return None

    def _queue(self, batch: list[Sample], dtype: torch.dtype) -> Tensor:
        parts = [to_device(part, self.device) for part in zip(*batch, strict=True)]
        if self.role in PATCH_PX:
            parts = [warp(parts[0], parts[1], PATCH_PX[self.role])]
        if dtype == torch.float32:
            return self.module(*parts)
        with torch.autocast(torch.device(self.device).type, dtype):
            return self.module(*parts)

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
        network.try_out(torch.float16)
    return network


def on_device(name: str, module: nn.Module, device: str) -> BatchedNetwork:
    """Move a module to a device, and give it that device's batch size."""
    try:
        if device != "cpu":
            torch.cuda.set_device(device)
            # Full float32, and the same kernels on every run. 16 bits are used only where `try_out` allows.
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
            torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = False, True
        module = module.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    except RuntimeError as error:
        if _out_of_memory(error):
            raise _no_room(name, device) from None
        raise _does_not_run(name, device, error) from None
    return BatchedNetwork(name, module, device, 1 if device == "cpu" else GPU_BATCH[TEACHERS[name].role])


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
