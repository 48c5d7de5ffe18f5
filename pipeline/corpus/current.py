"""Maintaining `CORPUS/current`, a path that holds the current version's three splits and nothing else.

It is a link to a folder of links, so it takes no room, and one rename takes a reader from one state to the next.
"""

import contextlib
import shutil
from pathlib import Path

from avgaze.pipeline.corpus.card import CARD_NAME, dataset_card
from avgaze.pipeline.corpus.files import short_digest, unfinished
from avgaze.pipeline.corpus.layout import CURRENT, VIEWS
from avgaze.pipeline.corpus.manifest import SPLITS, Manifest

_OURS = ".avgaze-view"  # tells our folder from a user's, even after a copy has turned the links into files


def update_current(root: Path, manifest: Manifest) -> None:
    """Point `current` at this manifest's current version. A user's own file of that name is left alone."""
    link, view = root / CURRENT, _view_path(manifest)
    is_ours = link.readlink().parts[0] == VIEWS if link.is_symlink() else not link.exists() or (link / _OURS).exists()
    if is_ours and not is_current(root, manifest):
        _remove_view(link)
        _remove_view(root / view)
        # Some file systems have no links, and a full disk has no room for a folder. Then there is no such path.
        try:
            _make_view(root, view, manifest)
            unfinished(link).unlink(missing_ok=True)
            unfinished(link).symlink_to(view, target_is_directory=True)
            unfinished(link).replace(link)
        except OSError:
            link.unlink(missing_ok=True)
            _remove_view(root / view)
    for other in set(root.glob(f"{VIEWS}/*")) - {root / view}:
        _remove_view(other)


def is_current(root: Path, manifest: Manifest) -> bool:
    """Tell whether `current` holds what this manifest says."""
    link, card = root / CURRENT, root / CURRENT / CARD_NAME
    if not link.is_symlink() or link.readlink() != _view_path(manifest) or not card.is_file():
        return False
    links = {path.relative_to(link): path.is_symlink() for path in link.glob("*/*")}
    return links == dict.fromkeys(_shard_names(manifest), True) and card.read_bytes() == _card(manifest)


def _view_path(manifest: Manifest) -> Path:
    return Path(VIEWS, f"{manifest.current}-{short_digest(_card(manifest).decode())[:8]}")


def _card(manifest: Manifest) -> bytes:
    return dataset_card(manifest, manifest.version).encode()


def _shard_names(manifest: Manifest) -> list[Path]:
    version = manifest.version
    return [Path(shard.path).relative_to(version.folder) for split in SPLITS for shard in version.shards_of(split)]


def _make_view(root: Path, view: Path, manifest: Manifest) -> None:
    (root / view).mkdir(parents=True, exist_ok=True)
    (root / view / _OURS).touch()
    for name in _shard_names(manifest):
        (root / view / name).parent.mkdir(exist_ok=True)
        (root / view / name).symlink_to(Path("../../..", manifest.version.folder, name))
    (root / view / CARD_NAME).write_bytes(_card(manifest))


def _remove_view(folder: Path) -> None:
    if not folder.is_symlink() and (folder / _OURS).exists():
        # The mark goes last, so that a removal that is killed is finished by the next.
        for split in SPLITS:
            shutil.rmtree(folder / split, ignore_errors=True)
        (folder / CARD_NAME).unlink(missing_ok=True)
        (folder / _OURS).unlink()
        with contextlib.suppress(OSError):  # a user has put something there
            folder.rmdir()
