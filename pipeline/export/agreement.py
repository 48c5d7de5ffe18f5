"""Checking that corpora were cut and labelled alike, so that their chunks can share a version."""

import shlex
from collections.abc import Sequence

from avgaze.labelers.choice import ROLES, flag_of
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.manifest import Recipe
from avgaze.pipeline.corpus.reader import Corpus

_OF_A_CHUNK = ("chunk_frames", "crop_px", "stability", "speaker_check")


def common_recipe(corpora: Sequence[Corpus]) -> Recipe:
    """Return the first corpus's recipe. Raises UserError, with the cure, if another's chunks are of another kind.

    A corpus from before the speaker check takes the others' setting, as it would take that of its next build.
    """
    recipes = [corpus.snapshot.manifest.recipe for corpus in corpora]
    checks = [recipe.speaker_check for recipe in recipes if recipe.speaker_check is not None]
    common = recipes[0].model_copy(update={"speaker_check": checks[0] if checks else None})
    for corpus, recipe in zip(corpora, recipes, strict=True):
        if names := [name for name in _OF_A_CHUNK if getattr(recipe, name) not in (None, getattr(common, name))]:
            its, wanted = (" ".join(_flag(name, getattr(one, name)) for name in names) for one in (recipe, common))
            raise UserError(
                f"{corpus.location} was built with {its}, and the corpora before it with {wanted}. Stored chunks "
                "cannot be converted. Export the others, and then build its videos into the export: "
                "avgaze build INPUT... --out NEW"
            )
    return common


def require_same_labelers(corpora: Sequence[Corpus]) -> None:
    """Raise UserError, with the cure, unless every corpus was labelled as the first was."""
    first, *others = corpora
    wanted = first.snapshot.manifest.version.fingerprints
    for corpus in others:
        found = corpus.snapshot.manifest.version.fingerprints
        lines = []
        for role in ROLES:
            one, other = wanted[role], found[role]
            if one.name != other.name:
                lines.append(f"  {flag_of(role)}: {one.name} and {other.name}")
            elif one != other:
                part = "code" if one.weights_sha256 == other.weights_sha256 else "weights"
                lines.append(f"  {flag_of(role)}: the {part} of {one.name}")
        if lines:
            names = " and ".join(f"{one.version} of {one.location}" for one in (first, corpus))
            raise UserError("\n".join([f"{names} were labelled differently:", *lines, _cure(first, corpus)]))


def _cure(first: Corpus, other: Corpus) -> str:
    mine, theirs = first.snapshot.manifest, other.snapshot.manifest
    for one in [mine.version, *reversed(mine.versions.values())]:
        for twin in [theirs.version, *reversed(theirs.versions.values())]:
            if one.fingerprints == twin.fingerprints:
                return (
                    f"{one.name} of the first and {twin.name} of the second agree. To take those, give --version "
                    f"once for each corpus: --version {one.name} --version {twin.name}"
                )
    flags = [word for role, name in mine.version.labelers for word in (flag_of(role), name)]
    lines = ["Relabel them alike, with the same --weights if you use any. One that is up to date stays as it is."]
    for corpus, copy in ((first, "COPY1"), (other, "COPY2")):
        folder = corpus.location if corpus.snapshot.manifest.ledger else copy
        if folder == copy:  # a published copy cannot be relabelled
            lines.append(f"  avgaze export {shlex.quote(corpus.location)} --version {corpus.version} --out {copy}")
        lines.append(f"  avgaze relabel {shlex.join([folder, *flags])}")
    return "\n".join(lines)


def _flag(name: str, value: object) -> str:
    if isinstance(value, bool):
        return flag_of(name if value else f"no_{name}")
    return f"{flag_of(name)} {value}"
