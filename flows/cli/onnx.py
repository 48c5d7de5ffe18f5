"""`avgaze onnx`."""

from typing import Annotated

import typer

from avgaze.flows.cli import console
from avgaze.flows.cli.evaluate import CheckpointPath
from avgaze.trainer.settings import require_trainer


def onnx(checkpoint: CheckpointPath, out: Annotated[str, typer.Option(help="The .onnx file to write.")]) -> None:
    """Export a trained model as one ONNX file, which runs with neither torch nor avgaze."""
    require_trainer("onnx", "onnxscript")
    from avgaze.trainer.onnx_export import export_onnx

    with console.err.status("Exporting"):
        path = export_onnx(checkpoint, out)
    console.out.print(
        f"Wrote {path} ({path.stat().st_size / 1e6:.0f} MB). docs/onnx.md says how to prepare its inputs."
    )
