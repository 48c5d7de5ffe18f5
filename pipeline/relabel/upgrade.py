"""The relabel by which a build brings a corpus to this release or to a looser limit, before it adds to it."""

import logging
import shlex

from avgaze.labelers.choice import flag_of
from avgaze.labelers.errors import UserError
from avgaze.labelers.registry import is_import_path
from avgaze.pipeline.corpus.writer import CorpusWriter
from avgaze.pipeline.execution.executor import OpenExecutor
from avgaze.pipeline.execution.monitor import Monitor
from avgaze.pipeline.relabel.run import relabel_locked
from avgaze.pipeline.relabel.settings import RelabelSettings, VersionSettings
from avgaze.pipeline.stages.settings import BuildJobSettings

logger = logging.getLogger(__name__)


def upgrade_corpus(
    writer: CorpusWriter, settings: BuildJobSettings, monitor: Monitor, open_executor: OpenExecutor
) -> None:
    """Make a version with this avgaze's format and code, and the settings' limit, current.

    The old version stays whole. The settings must ask for its own labelers. Raises UserError with the cure.
    """
    old = writer.snapshot.manifest.version
    is_looser = (settings.max_pose_std or 0) > old.max_pose_std
    cause = "has a stricter --max-pose-std" if is_looser else "was made by another release of avgaze"
    logger.info(
        f"Version {old.name} {cause}, so its {old.chunks:,} chunks are first relabelled into a new version. "
        f"{old.name} stays as it is."
    )
    # A settings file may hold the gate's limits, which count, and `force` or `promote`, which are for `relabel` alone.
    names = RelabelSettings.model_fields.keys() - VersionSettings.model_fields.keys()
    asked = RelabelSettings.model_construct(**{name: value for name, value in settings if name in names})
    result = relabel_locked(writer, asked, monitor, open_executor, in_build=True)
    monitor.chunks_done, monitor.share_done = 0, 0.0
    if result.state == "promoted":
        return
    corpus = shlex.quote(str(writer.root))
    flags = [word for role, name in old.labelers if is_import_path(name) for word in (flag_of(role), name)]
    flags += ["--weights", str(settings.weights)] if settings.weights else []
    flags += ["--max-pose-std", str(settings.max_pose_std)] if is_looser else []
    cause = f"The drift gate holds {result.version} back. {result.reason}"
    if result.state == "rolled_back":
        cause = f"Those are the labels of {result.version}, which was rolled back."
    lines = [f"Nothing was added: new chunks cannot join {old.name} until it has been relabelled. {cause}"]
    if result.version in writer.snapshot.manifest.versions:
        lines.append(f"To compare them: avgaze diff {corpus} {old.name} {result.version}")
    lines.append(f"To accept them: avgaze relabel {corpus} {shlex.join([*flags, '--promote'])}")
    raise UserError("\n".join([*lines, "Then run this build again. To keep the old labels, build in another folder."]))
