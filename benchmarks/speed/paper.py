"""The paper's teachers without their weights: a clip, networks with their answers built in, and the bare passes."""

from pathlib import Path

CLIP = "clip.mp4"


def make_clip_and_weights(folder: Path, chunks: int) -> None:
    """Untrained networks find no face. These cost the same, and read the face from marks in the clip."""
    from avgaze.labelers.embedded import load_embedded
    from avgaze.labelers.refining import refine_landmarks
    from avgaze.pipeline.chunk import PAPER_SHAPE
    from avgaze.pipeline.rendering import Scene, render_clip, render_frame
    from tests.teachers import made_weights as made

    scene = Scene("astronaut", chunks * PAPER_SHAPE.seconds + 0.08, size_px=(224, 224), face_at=(0.5, 0.5), face_px=110)
    frame, embedded = render_frame(scene, 0), load_embedded()
    [face] = refine_landmarks(embedded.landmarks, [frame], embedded.detector.detect([frame], 40)[0])
    marks = [edge + 8 * side for edge, side in zip(face.region().box_px, (-1, -1, 1, 1), strict=True)]
    render_clip(scene, folder / CLIP, frame_at=lambda *_: made.marked(frame, marks))
    made.save(made.fan_that_reads_marks(face.points_px[:68, :2], marks), "fan", folder)
    made.save(made.img2pose_that_answers([0] * 6), "img2pose", folder)
    made.save(made.gaze_that_answers((0, 0)), "xgaze-resnet18", folder)


def run_networks(frames: int) -> None:
    """Pass each frame once through FAN, img2pose and the gaze network."""
    import torch

    from avgaze.labelers.paper.networks.running import build_network, on_device

    crop, face_px = 255 * torch.rand(1, 256, 256, 3), torch.tensor([[64.0, 64, 192, 192]])
    for name, given in {"fan": [crop], "img2pose": [crop, face_px], "xgaze-resnet18": [crop[:, :224, :224]]}.items():
        module = on_device(name, build_network(name), "cpu").module
        with torch.inference_mode():
            for _ in range(frames):
                module(*given)
