"""Resolving a build's settings against the corpus: what is left out is inherited, and a conflict is refused."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from avgaze.labelers.choice import ROLES, LabelerChoice
from avgaze.labelers.errors import UserError
from avgaze.labelers.loading import fingerprints
from avgaze.pipeline.corpus.manifest import FORMAT, Manifest, Recipe
from avgaze.pipeline.corpus.outcomes import RETRIABLE
from avgaze.pipeline.corpus.places import read_places
from avgaze.pipeline.corpus.snapshot import holds_corpus, open_corpus
from avgaze.pipeline.corpus.versions import is_same_labeler, new_version
from avgaze.pipeline.settings import DEFAULT_CHUNKS_PER_LISTED_VIDEO, DEFAULT_MAX_POSE_STD, BuildJobSettings
from avgaze.pipeline.stages.inputs import Input

_FIRST_VERSION = "v0001"


def inherit_weights(out: Path, settings: BuildJobSettings) -> BuildJobSettings:
    """Fill in the folder of weights that the corpus's current version was made with, if none is given."""
    if settings.weights or not holds_corpus(out):
        return settings
    before = read_places(out).weights.get(open_corpus(out).manifest.current)
    return settings.model_copy(update={"weights": before}) if before and before.is_dir() else settings


def quota_for(recipe: Recipe, one: Input) -> int | None:
    """Return the most chunks that one recording of this input may give, if there is a limit."""
    return recipe.chunks_per_video or (DEFAULT_CHUNKS_PER_LISTED_VIDEO if one.is_list else None)


def resolve_recipe(stored: Manifest | None, settings: BuildJobSettings, inputs: Sequence[Input]) -> Recipe:
    """Work out the recipe of this build. Raises UserError for any conflicting setting, except the weights."""
    asked = {name: value for name in Recipe.model_fields if (value := getattr(settings, name)) is not None}
    recipe = stored.recipe if stored else Recipe()
    if recipe.speaker_check is None:
        recipe = recipe.model_copy(update={"speaker_check": asked.pop("speaker_check", True)})
    if stored and stored.ledger:
        if all(quota_for(recipe, one) == settings.chunks_per_video for one in inputs):
            asked.pop("chunks_per_video", None)
        _refuse_conflicts(stored, settings, asked)
    else:
        recipe = recipe.model_copy(update=asked)
    if settings.balance and not any(quota_for(recipe, one) for one in inputs):
        raise UserError("--balance chooses within each video's quota. Give one with --chunks-per-video.")
    return recipe


def resolve_manifest(
    stored: Manifest | None, settings: BuildJobSettings, inputs: Sequence[Input]
) -> tuple[Manifest, bool]:
    """Return the manifest that this build continues from, and whether a relabel must come first.

    Until a clip has an outcome, any setting may change.
    """
    if unknown := set(settings.retry) - RETRIABLE:
        raise UserError(f"--retry {min(unknown)}: choose from {', '.join(sorted(RETRIABLE))}.")
    recipe = resolve_recipe(stored, settings, inputs)
    choice = settings.choice(stored.version.labelers) if stored else _first_choice(settings, inputs)
    prints = fingerprints(choice, settings.weights, settings.device)
    if not (stored and stored.ledger):
        limit = settings.max_pose_std or (stored.version.max_pose_std if stored else DEFAULT_MAX_POSE_STD)
        version = new_version(_FIRST_VERSION, choice, prints, limit)
        version.created = stored.version.created if stored else version.created
        first = Manifest(
            number=0, written=datetime.now(UTC), recipe=recipe, current=version.name, versions={version.name: version}
        )
        return (stored or first).model_copy(update={"recipe": recipe, "versions": first.versions}), False
    before = stored.version.fingerprints
    if changed := [role for role in ROLES if not is_same_labeler(before[role], prints[role])]:
        raise UserError(
            f"The weights or code for {', '.join(changed)} differ from those that labelled version {stored.current}. "
            "Give the old weights with --weights, or run `avgaze relabel` first."
        )
    is_outdated = prints != before or stored.version.format < FORMAT
    return stored.model_copy(update={"recipe": recipe}), is_outdated or (
        settings.max_pose_std or 0
    ) > stored.version.max_pose_std


def _first_choice(settings: BuildJobSettings, inputs: Sequence[Input]) -> LabelerChoice:
    named = settings.labelers or all(getattr(settings, role) for role in ROLES)
    if not named and any(one.is_list for one in inputs):
        raise UserError(
            "A new corpus from a list must name its labelers. --labelers paper is the paper's teachers: more accurate "
            "as published, for non-commercial use only, and slow without a GPU. "
            "--labelers accurate is the best on a CPU, and --labelers embedded the quickest."
        )
    return settings.choice()


def _refuse_conflicts(stored: Manifest, settings: BuildJobSettings, recipe_asked: dict[str, object]) -> None:
    version = stored.version
    held = dict(version.labelers) | dict(stored.recipe) | {"max_pose_std": version.max_pose_std}
    asked = dict(settings.choice(version.labelers)) | recipe_asked
    asked["max_pose_std"] = min(settings.max_pose_std or math.inf, version.max_pose_std)  # a looser one is welcome
    lines = [
        f"  --{name.replace('_', '-')}: the corpus has {'the default' if held[name] is None else held[name]}, "
        f"and you gave {value}"
        for name, value in asked.items()
        if value != held[name]
    ]
    if lines:
        hint = (
            "Leave those out, or build in another folder. To change labelers or lower --max-pose-std, run "
            "`avgaze relabel` with them."
        )
        raise UserError("\n".join(["These settings conflict with the corpus:", *lines, hint]))
