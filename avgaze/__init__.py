"""Turn talking-head video into a gaze-training corpus.

    import avgaze

    avgaze.build(["videos/"], "corpus")                    # a Prefect flow, as are relabel and train
    corpus = avgaze.open_corpus("corpus")
    table = corpus.read(["gaze"], where="confidence > 0.8")
    dataset = avgaze.ChunkDataset(corpus, split="train")   # for torch
    avgaze.export(corpus, "sure", where="confidence > 0.8")

Each name is imported when it is first used, so `import avgaze` loads no Prefect, torch or pyarrow.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from avgaze.flows.build import build as build
    from avgaze.flows.relabel import relabel as relabel
    from avgaze.flows.settings import BuildConfig as BuildConfig
    from avgaze.flows.settings import RelabelConfig as RelabelConfig
    from avgaze.flows.settings import TrainConfig as TrainConfig
    from avgaze.flows.train import train as train
    from avgaze.labelers.errors import UserError as UserError
    from avgaze.labelers.faces import Face as Face
    from avgaze.labelers.faces import Region as Region
    from avgaze.labelers.geometry import gaze_angles_deg as gaze_angles_deg
    from avgaze.labelers.geometry import head_angles_deg as head_angles_deg
    from avgaze.labelers.roles import Detector as Detector
    from avgaze.labelers.roles import GazeEstimator as GazeEstimator
    from avgaze.labelers.roles import HeadPoseEstimator as HeadPoseEstimator
    from avgaze.labelers.roles import Landmarker as Landmarker
    from avgaze.pipeline.corpus.reader import Corpus as Corpus
    from avgaze.pipeline.corpus.reader import open_corpus as open_corpus
    from avgaze.pipeline.drawing import draw_labels as draw_labels
    from avgaze.pipeline.export.run import ExportResult as ExportResult
    from avgaze.pipeline.export.run import export as export
    from avgaze.pipeline.relabel.run import RelabelResult as RelabelResult
    from avgaze.pipeline.stages.build import BuildResult as BuildResult
    from avgaze.trainer.checkpoint import load_model as load_model
    from avgaze.trainer.data.dataset import ChunkDataset as ChunkDataset
    from avgaze.trainer.onnx_export import export_onnx as export_onnx

    __version__: str
else:  # hidden from type checkers, which would otherwise accept any misspelt name
    _NAMES_BY_MODULE = {
        "flows.build": ["build"],
        "flows.relabel": ["relabel"],
        "flows.settings": ["BuildConfig", "RelabelConfig", "TrainConfig"],
        "flows.train": ["train"],
        "labelers.errors": ["UserError"],
        "labelers.faces": ["Face", "Region"],
        "labelers.geometry": ["gaze_angles_deg", "head_angles_deg"],
        "labelers.roles": ["Detector", "GazeEstimator", "HeadPoseEstimator", "Landmarker"],
        "pipeline.corpus.reader": ["Corpus", "open_corpus"],
        "pipeline.drawing": ["draw_labels"],
        "pipeline.export.run": ["ExportResult", "export"],
        "pipeline.relabel.run": ["RelabelResult"],
        "pipeline.stages.build": ["BuildResult"],
        "trainer.checkpoint": ["load_model"],
        "trainer.data.dataset": ["ChunkDataset"],
        "trainer.onnx_export": ["export_onnx"],
    }
    _MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
    _OPTIONAL_IMPORTS = {
        "ChunkDataset": ["torch"],
        "load_model": ["torch", "timm"],
        "export_onnx": ["torch", "timm", "onnx", "onnxscript"],
    }

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(__name__)
        if name == "__all__":
            return [name for name in _MODULES if not _missing_for(name)]
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if missing := _missing_for(name):
            raise ImportError(f"avgaze.{name} needs {' and '.join(missing)}. Install avgaze with its `train` extra.")
        value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return ["__version__", *__getattr__("__all__")]

    def _missing_for(name: str) -> list[str]:
        return [module for module in _OPTIONAL_IMPORTS.get(name, []) if not importlib.util.find_spec(module)]
