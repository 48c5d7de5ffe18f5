"""`avgaze demo`."""

from pathlib import Path
from typing import Annotated

import typer

from avgaze.flows.cli import console
from avgaze.flows.cli.build import run_build
from avgaze.flows.cli.options import takes_settings
from avgaze.flows.settings import Settings
from avgaze.labelers.errors import UserError
from avgaze.pipeline.outputs import Output, first_bytes, require_folder
from avgaze.pipeline.settings import LabelerSettings
from avgaze.trainer.settings import DEMO_TRAINING, require_trainer

_MARKER = "RENDERED.txt"
_OPENING = "These clips are rendered, not filmed"
_NOTICE = (
    f"{_OPENING}: a public-domain portrait (Eileen Collins, by NASA, or Grace Hopper, by the US Navy) is moved by a "
    "script, to a synthetic voice.\n"
)


@takes_settings(LabelerSettings)
def demo(
    settings: Settings,
    out: Annotated[Path, typer.Option(help="A folder for the clips, the corpus and the run.")] = Path("avgaze-demo"),
    train: Annotated[bool, typer.Option(help="End with a short training run.")] = True,
) -> None:
    """Render a few talking heads, build a corpus from them with the real flow and networks, and train on it."""
    from concurrent.futures import ThreadPoolExecutor

    from avgaze.pipeline.execution.local import usable_cores
    from avgaze.pipeline.rendering import Scene, demo_scenes, render_clip

    require_folder(out / "clips")
    is_demo = (out / _MARKER).is_file() and first_bytes(out / _MARKER).startswith(_OPENING.encode())
    if out.exists() and not is_demo and any(out.iterdir()):
        raise UserError(f"{out} exists and is not a demo's folder. Choose another with --out.")
    if not is_demo:
        out.mkdir(parents=True, exist_ok=True)
        (out / _MARKER).write_bytes(_NOTICE.encode())
    console.out.print(_NOTICE, end="")

    def render(number: int, scene: Scene) -> None:
        # Named as ID_start_end, so that a clip's split does not hang on the bytes that the encoder writes.
        if not (path := out / "clips" / f"rendered_{number:02d}_0.0_{scene.seconds:.1f}.mp4").exists():
            with Output(path, "a rendered clip", lambda _: False, "--out").writing() as unfinished:
                render_clip(scene, unfinished)

    scenes = demo_scenes()
    with console.err.status(f"Rendering {len(scenes)} clips"), ThreadPoolExecutor(usable_cores()) as threads:
        list(threads.map(render, range(1, len(scenes) + 1), scenes))
    try:
        if train:
            require_trainer()
    except UserError as missing:
        train = False
        console.out.print(f"The demo will stop before training. {missing}")
    unset = {name: value for name, value in DEMO_TRAINING.items() if name not in settings.model_fields_set}
    run_build([out / "clips"], out / "corpus", settings.model_copy(update=unset), train)
