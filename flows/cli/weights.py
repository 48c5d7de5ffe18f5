"""`avgaze weights`"""

import filecmp
import shutil
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from avgaze.flows.cli.console import out
from avgaze.flows.cli.options import takes_settings
from avgaze.flows.settings import Settings
from avgaze.labelers import registry
from avgaze.labelers.accurate.weights import ACCURATE
from avgaze.labelers.choice import PRESETS, LabelerChoice, flag_of
from avgaze.labelers.embedded.weights import EMBEDDED
from avgaze.labelers.paper.weights import FINE_TUNED_POSE_FILE, TEACHERS
from avgaze.pipeline.outputs import Output, require_folder
from avgaze.pipeline.settings import LabelerSettings


@takes_settings(LabelerSettings)
def weights(
    settings: Settings,
    fetch: Annotated[bool, typer.Option("--fetch", help="Download the chosen labelers, and try loading them.")] = False,
    copy_to: Annotated[
        Path | None, typer.Option(help="Fetch, and copy the files to a folder for another machine's --weights.")
    ] = None,
) -> None:
    """List each model's source and licence and whether it is cached, or fetch models ahead of a job."""
    if not (fetch or copy_to):
        _list(settings.weights)
        return
    from avgaze.labelers.loading import fingerprints, label_devices, load_labelers

    if copy_to:
        require_folder(copy_to)
    choice = settings.choice()
    found = fingerprints(choice, settings.weights, settings.device)
    copies = _missing_copies(choice, settings.weights, copy_to) if copy_to else {}
    devices = label_devices(choice, settings.device)
    for device in devices or ["cpu"]:
        load_labelers(choice, settings.weights, device)
    for role, fingerprint in found.items():
        out.print(f"{role.replace('_', ' ')}: {fingerprint.name} is ready. Licence: {fingerprint.licence}")
    if devices:
        out.print(f"The teachers load on {', '.join(devices)}.")
    for output, source in copies.items():
        with output.writing() as unfinished:
            shutil.copyfile(source, unfinished)
    if copy_to:
        out.print(f"Copied. Use them with --weights {copy_to}")


def _list(weights_dir: Path | None) -> None:
    files = EMBEDDED.find(weights_dir)
    here = str(next(iter(files.values())).parent) if files else None
    names = ", ".join(PRESETS["embedded"].model_dump().values())
    _show(f"{names} (--labelers embedded)", EMBEDDED.address, EMBEDDED.licence, here)
    for teacher in (ACCURATE | TEACHERS).values():
        found = teacher.find(weights_dir)
        title = f"{teacher.name} ({flag_of(registry.BUILT_IN[teacher.name].role)})"
        _show(title, teacher.address, teacher.licence, str(next(iter(found.values()))) if found else None)
        if not found and isinstance(teacher.source, str):
            out.print(f"           {teacher.hint(weights_dir)}")
        if FINE_TUNED_POSE_FILE in teacher.official and FINE_TUNED_POSE_FILE not in (found or ()):
            hint = teacher.hint(weights_dir, Path(FINE_TUNED_POSE_FILE))
            out.print(f"           The published accuracy is the fine-tuned file's. {hint}")
    for plugin in registry.installed_plugins():
        out.print(f"{plugin.name} (a plugin)", style="bold")
        out.print(f"  class:   {plugin.value}")
    out.print("\nTo download ahead of a job: avgaze weights --fetch --labelers accurate")


def _show(title: str, source: str, licence: str, place: str | None) -> None:
    out.print(title, style="bold")
    out.print(f"  source:  {source}\n  licence: {licence}\n  cached:  {f'yes, {place}' if place else 'no'}")


def _missing_copies(choice: LabelerChoice, weights_dir: Path | None, folder: Path) -> dict[Output, Path]:
    """The files that the folder lacks, each with its source. Raises UserError if another file has the name of one."""
    needed = [EMBEDDED, *(one for entry in registry.entries(choice) for one in entry.all_weights)]
    sources = {folder / path: file for one in needed for path, file in one.portable(weights_dir).items()}
    copies = {
        Output(target, f"a copy of {source}", partial(filecmp.cmp, source, shallow=False), "--copy-to"): source
        for target, source in sources.items()
    }
    for output in copies:
        output.check()
    return {output: source for output, source in copies.items() if not output.path.exists()}
