"""The paper's protocols on a benchmark: the network is frozen, and only a probe on z′ is fitted.

A probe's targets are vectors: a direction, or one-hot for a class.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import PredefinedSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer
from torch import Tensor

from avgaze.labelers.faces import Floats
from avgaze.labelers.geometry import degrees_between
from avgaze.trainer.benchmarks.inputs import Framing, read_crops, read_fbank
from avgaze.trainer.benchmarks.samples import Benchmark
from avgaze.trainer.data.frames import decode_frames
from avgaze.trainer.evaluation import paper
from avgaze.trainer.evaluation.agreement import BATCH_SIZE, encode_all
from avgaze.trainer.evaluation.controls import gaze_controls, zone_controls
from avgaze.trainer.evaluation.figures import Table, derangement, figure, verdict
from avgaze.trainer.model import AVGaze

NEIGHBOURS = 20
TEMPERATURE = 0.07
_PENALTIES = np.logspace(-5, 2, 8)  # for each training sample
_INNER_FOLDS = 3

Probe = Callable[[Floats], Floats]


def fit_linear(features: Floats, targets: Floats, people: NDArray) -> Probe:
    """Fit a ridge regression, with the penalty that best predicts training people who were held out."""
    person_of = np.unique(people, return_inverse=True)[1]
    folds = PredefinedSplit((person_of if person_of.any() else np.arange(len(people))) % _INNER_FOLDS)
    ridge = RidgeCV(_PENALTIES * len(features), cv=folds, scoring="neg_mean_squared_error")
    return make_pipeline(_scaler(features), ridge).fit(features, targets).predict


def fit_neighbours(features: Floats, targets: Floats, people: NDArray) -> Probe:
    """Fit a mean of the nearest targets by cosine, each weighted by exp(cosine / temperature)."""
    # Between unit vectors, cosine = 1 − distance² / 2.
    nearest = KNeighborsRegressor(min(NEIGHBOURS, len(features)), weights=lambda d: np.exp(-d * d / 2 / TEMPERATURE))
    return make_pipeline(_scaler(features), Normalizer(), nearest).fit(features, targets).predict


def _scaler(features: Floats) -> FunctionTransformer:
    mean, spread = features.mean(0, dtype=float), features.std(0, dtype=float)
    # The floor keeps a unit that hardly fires in training from swamping the others when it does.
    return FunctionTransformer(lambda values: (values - mean) / (spread + 0.1 * spread.mean() + 1e-12))


_PROBES = {"linear": fit_linear, "k-NN": fit_neighbours}


def run_protocols(
    model: AVGaze, benchmark: Benchmark, framings: list[Framing], advance: Callable[[int], None] = lambda _: None
) -> Table:
    """Evaluate a model on a benchmark. `advance` is told of samples as they are read, once for each of `passes`."""
    measure = "per cent of zones right" if benchmark.has_zones else "gaze error in degrees"
    table = Table(title=f"{benchmark.name}: {measure}", groups="people", figures=[], notes=list(benchmark.notes))
    targets, people = benchmark.targets, benchmark.people
    tested = np.any([test for _, test in benchmark.folds], axis=0)
    donors = np.arange(len(targets))
    donors[tested] = np.flatnonzero(tested)[derangement(tested.sum())]
    constant = np.zeros_like(targets)
    for train, test in benchmark.folds:
        constant[test] = targets[train].mean(0)
    subsets = {name: among & tested for name, among in benchmark.subsets.items() if (among & tested).any()}
    fit_controls = zone_controls if benchmark.has_zones else gaze_controls
    controls = {name: fit_controls(targets[among]) for name, among in subsets.items()}

    for name, (video, audio) in _inputs(model, benchmark, framings, advance).items():
        # The second of each pair, where there is sound, is the control with another sample's.
        fused = [model.fuse(video, audio), *([] if audio is None else [model.fuse(video, audio[donors])])]
        predictions = {} if benchmark.has_zones else {"no probe": [model.decode(z).gaze.cpu().numpy() for z in fused]}
        features = [z.cpu().numpy() for z in fused]
        for method, fit in _PROBES.items():
            predictions[method] = [np.zeros_like(targets) for _ in features]
            for train, test in benchmark.folds:
                probe = fit(features[0][train], targets[train], people[train])
                for predicted, z in zip(predictions[method], features, strict=True):
                    predicted[test] = probe(z[test])
        for method, pair in predictions.items():
            mean, scores, *shuffled = (_scores(benchmark, each) for each in (constant, *pair))
            scored = scores, mean, next(iter(shuffled), None)
            for subset, among in subsets.items():
                labels = {"input": name, "method": method, "subset": subset}
                printed = paper.BENCHMARKS.get((benchmark.name, name, subset, method))
                table.figures.append(figure(labels, among, people, controls[subset], *scored, printed))
            overall = table.figures[-len(subsets)]
            table.verdicts.append(verdict(", ".join(overall.labels.values()), overall, table.groups))
    if faceless := sum(not framing.on_face for framing in framings):
        table.notes.append(f"{faceless} of {len(framings)} pictures showed no face, and got the set's median crop.")
    return table


def passes(model: AVGaze, benchmark: Benchmark) -> list[slice]:
    """Return the frames that each pass reads: the middle one, and then the model's window if there is one."""
    spans = [slice(len(benchmark.samples[0].frames) // 2, len(benchmark.samples[0].frames) // 2 + 1)]
    if model.architecture.uses_video and model.architecture.frames > 1 and len(benchmark.samples[0].frames) > 1:
        spans.append(model.architecture.frame_span(len(benchmark.samples[0].frames)))
    return spans if model.architecture.uses_video else [slice(0)]


def applies(model: AVGaze, benchmark: Benchmark) -> bool:
    """Tell whether the benchmark has an input that the model uses."""
    return model.architecture.uses_video or benchmark.has_audio


def _inputs(
    model: AVGaze, benchmark: Benchmark, framings: list[Framing], advance: Callable[[int], None]
) -> dict[str, tuple[Tensor | None, Tensor | None]]:
    inputs: dict[str, tuple[Tensor | None, Tensor | None]] = {}
    for name, span in zip(("static", "temporal"), passes(model, benchmark), strict=False):
        video, audio = encode_all(model, _batches(model, benchmark, framings, span, advance))
        if video is not None:
            inputs[name] = video, None
    if audio is not None and benchmark.has_audio:
        inputs["audio"] = None, audio
        if video is not None:
            inputs["audio-visual"] = video, audio
    return inputs


def _batches(
    model: AVGaze, benchmark: Benchmark, framings: list[Framing], span: slice, advance: Callable[[int], None]
) -> Iterator[tuple[Tensor, Tensor]]:
    has_audio = model.architecture.uses_audio and benchmark.has_audio
    shape = model.architecture.shape
    read = partial(read_crops, crop_px=shape.crop_px)
    with ThreadPoolExecutor() as pool:
        for at in range(0, len(framings), BATCH_SIZE):
            samples = benchmark.samples[at : at + BATCH_SIZE]
            crops = list(pool.map(read, [sample.frames[span] for sample in samples], framings[at : at + BATCH_SIZE]))
            fbank = np.zeros((len(samples), *shape.fbank_shape), np.float32)
            if has_audio:
                fbank[:] = [read_fbank(sample.audio, shape) for sample in samples if sample.audio]
            frames = decode_frames(crops, shape.crop_px, model.architecture.input_px)
            yield torch.from_numpy(frames), torch.from_numpy(fbank)
            advance(len(samples))


def _scores(benchmark: Benchmark, predictions: Floats) -> Floats:
    if benchmark.has_zones:
        return 100.0 * (predictions.argmax(1) == benchmark.targets.argmax(1))
    return degrees_between(predictions, benchmark.targets)
