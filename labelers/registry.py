"""From a labeler's name to its class. Cheap to import.

A name is that of a built-in labeler, that of an entry point in the group `avgaze.labelers`, or `module:Class`.
Looking a name up imports nothing. Only `Entry.load_class` does, so it must never be given a `module:Class` that
came from a corpus or a checkpoint alone; `LabelerSettings.choice` sees to that.
"""

import inspect
import pkgutil
import re
import sys
from dataclasses import dataclass
from importlib import invalidate_caches, metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from avgaze.labelers.accurate.weights import ACCURATE, INTEL_GAZE, OPENTRACK, YUNET
from avgaze.labelers.choice import PRESETS, ROLES, LabelerChoice, flag_of
from avgaze.labelers.embedded.weights import EMBEDDED
from avgaze.labelers.errors import UserError, user_code
from avgaze.labelers.paper.weights import TEACHERS
from avgaze.labelers.weights import Files, Weights

ENTRY_POINT_GROUP = "avgaze.labelers"

_IMPORT_PATH = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")
_ALSO_RUNS = {OPENTRACK.name: YUNET, INTEL_GAZE.name: EMBEDDED}
_METHODS = {
    "detector": ("detect", "images", "min_face_px"),
    "landmarks": ("locate", "images", "regions"),
    "head_pose": ("estimate", "crops", "faces"),
    "gaze": ("estimate", "crops", "faces", "head_poses"),
}


@dataclass(frozen=True)
class Entry:
    """A labeler in one role, and where its class is."""

    name: str
    role: str
    target: str  # module:Class
    weights: Weights | None = None  # of a built-in labeler; a user's class finds its own

    def load_class(self) -> Any:
        """Import the class. Raises UserError if a user's cannot be imported or does not follow its role's protocol."""
        if self.weights:
            return pkgutil.resolve_name(self.target)
        module, _, attribute = self.target.partition(":")
        if module == "__main__":
            raise self._error("workers cannot import your script. Put the class in a module of its own")
        if self.name == self.target:
            add_current_folder(module.partition(".")[0])
        with user_code(f"{flag_of(self.role)} {self.name} cannot be imported"):
            try:
                found = pkgutil.resolve_name(f"{module}:")
            except ModuleNotFoundError as error:
                if not f"{module}.".startswith(f"{error.name}."):
                    raise
                raise self._error(
                    f"there is no module {module}. Install it, put it on PYTHONPATH, or run from its folder"
                ) from None
            place = getattr(found, "__file__", None) or module
            for part in attribute.split("."):
                found = getattr(found, part, None)
        if not inspect.isclass(found):
            raise self._error(f"{place} has no class {attribute}")
        self._check_protocol(found)
        return found

    @property
    def all_weights(self) -> list[Weights]:
        """A built-in labeler's own weights, and then those of any other labeler that it runs."""
        return [one for one in (self.weights, _ALSO_RUNS.get(self.name)) if one]

    def files(self, weights_dir: Path | None) -> Files:
        """The files of `all_weights`, downloaded if need be."""
        return {name: file for one in self.all_weights for name, file in one.files(weights_dir).items()}

    def uses_gpu(self) -> bool:
        """Whether the labeler runs on --device. The others always run on the CPU."""
        return self.name in TEACHERS if self.weights else bool(getattr(self.load_class(), "uses_gpu", False))

    def _check_protocol(self, cls: type) -> None:
        method, *arguments = _METHODS[self.role]
        if not _has_method(cls, method, arguments):
            roles = [role for role, (name, *given) in _METHODS.items() if _has_method(cls, name, given)]
            hint = f". It looks like a labeler for {flag_of(roles[0])}" if roles else ""
            raise self._error(f"the class needs a method {method}(self, {', '.join(arguments)}){hint}")
        if not _accepts(cls, ["device"]):
            raise self._error("the class needs a constructor __init__(self, device)")
        if not (isinstance(licence := getattr(cls, "licence", None), str) and licence.strip()):
            raise self._error('the class needs the licence of its labels, as in: licence = "MIT"')
        if type(getattr(cls, "revision", None)) is not int:
            raise self._error("the class needs a whole number that you raise when its answers change: revision = 1")

    def _error(self, problem: str) -> UserError:
        return UserError(f"{flag_of(self.role)} {self.name}: {problem}.")


_CLASSES = {  # by role: the embedded labeler's, and that which wraps a teacher's network
    "detector": ("embedded.blazeface:BlazeFace", "paper.detector:S3fd"),
    "landmarks": ("embedded.face_mesh:FaceMesh", "paper.landmarks:Fan"),
    "head_pose": ("embedded.mesh_fit:MeshFit", "paper.head_pose:Img2Pose"),
    "gaze": ("embedded.iris_gaze:IrisGaze", "paper.gaze:NormalisedGaze"),
}
_ACCURATE_CLASSES = {
    "detector": "accurate.yunet:YuNet",
    "head_pose": "accurate.head_pose:Opentrack",
    "gaze": "accurate.gaze:IntelIrisGaze",
}
BUILT_IN = {
    name: Entry(name, role, f"{__package__}.{target}", weights)
    for name, role, target, weights in (
        *((name, role, _CLASSES[role][0], EMBEDDED) for role, name in PRESETS["embedded"]),
        *(
            (name, role, _ACCURATE_CLASSES[role], ACCURATE[name])
            for role, name in PRESETS["accurate"]
            if name in ACCURATE
        ),
        *((name, one.role, _CLASSES[one.role][1], one) for name, one in TEACHERS.items()),
    )
}


def built_in_names(role: str) -> list[str]:
    """The names of the built-in labelers that fill a role."""
    return [entry.name for entry in BUILT_IN.values() if entry.role == role]


def installed_plugins() -> list[metadata.EntryPoint]:
    """The entry points of installed packages. One with a built-in labeler's name is ignored."""
    return [point for point in metadata.entry_points(group=ENTRY_POINT_GROUP) if point.name not in BUILT_IN]


def is_import_path(name: str) -> bool:
    """Whether a name is meant as `module:Class`."""
    return ":" in name


def find(role: str, name: str) -> Entry:
    """Look a name up, importing nothing. Raises UserError for one that is unknown or belongs to another role."""
    if entry := BUILT_IN.get(name):
        if entry.role != role:
            raise UserError(f"{name} is a labeler for {flag_of(entry.role)}, not for {flag_of(role)}.")
        return entry
    if is_import_path(name):
        if not _IMPORT_PATH.fullmatch(name) or name.partition(":")[0].endswith(".py"):
            raise UserError(f"Write {name!r} as module:Class, like my_models:MyGaze, with no folder and no .py.")
        return Entry(name, role, name)
    plugins = installed_plugins()
    targets = sorted({f"{point.module}:{point.attr}" for point in plugins if point.name == name})
    if len(targets) > 1:
        raise UserError(f"Several installed packages have a labeler named {name}. Name one: {' or '.join(targets)}.")
    if not targets:
        known = ", ".join([*built_in_names(role), *sorted({point.name for point in plugins})])
        raise UserError(
            f"There is no labeler named {name!r}. Install the package that provides it, "
            f"or give {flag_of(role)} one of {known}, or your own module:Class."
        )
    return Entry(name, role, targets[0])


def entries(choice: LabelerChoice) -> list[Entry]:
    """Look up the labeler of every role."""
    return [find(role, getattr(choice, role)) for role in ROLES]


def needs_label_process(choice: LabelerChoice) -> bool:
    """Whether labelling needs processes of its own. The detector does not count: it runs where frames are decoded."""
    return any(entry.uses_gpu() for entry in entries(choice) if entry.role != "detector")


def can_share_gpu(choice: LabelerChoice) -> bool:
    """Whether several labelling processes may share a GPU. A user's labeler may count on having it alone."""
    return all(entry.name in TEACHERS for entry in entries(choice) if entry.role != "detector" and entry.uses_gpu())


def add_current_folder(package: str) -> None:
    """Let a command import from the current folder, as `python -m` would. Spawned workers inherit `sys.path`.

    The folder goes last, and only if it holds the package, so its files never stand in for installed ones.
    """
    folder = str(Path.cwd())
    if package not in sys.modules and folder not in sys.path:
        invalidate_caches()
        if not find_spec(package) and PathFinder.find_spec(package, [folder]):
            sys.path.append(folder)


def _has_method(cls: type, name: str, arguments: list[str]) -> bool:
    needs_self = inspect.isfunction(inspect.getattr_static(cls, name, None))
    return callable(method := getattr(cls, name, None)) and _accepts(method, ["self"] * needs_self + arguments)


def _accepts(function: Any, arguments: list[str]) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    except ValueError:  # compiled code may have no signature
        pass
    return True
