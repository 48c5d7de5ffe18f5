import os

import pytest
import safetensors.torch
import timm
import torch

from avgaze.labelers.errors import UserError
from avgaze.trainer.architecture import Architecture
from avgaze.trainer.checkpoint import FORMAT, load_checkpoint
from avgaze.trainer.model import BACKBONE, AVGaze, Prediction, pick_device


def network(variant, frames=7):
    torch.manual_seed(0)
    return AVGaze(Architecture(variant=variant, frames=frames, input_px=32)).eval().requires_grad_(False)


def test_the_loss_is_least_for_the_right_direction_and_scales_the_pose():
    model, ahead = network("audio"), torch.tensor([[0.0, 0, -1]] * 3)
    gazes = torch.tensor([[0.0, 0, -1], [1, 0, 0], [0, 0, 1]])
    poses = torch.zeros(3, 6)
    poses[1, 1], poses[2, 3] = 0.5395, 2 * 0.1320
    pose_loss, gaze_loss = model.losses(Prediction(poses, gazes), torch.zeros(3, 6), ahead)
    assert gaze_loss.tolist() == pytest.approx([0, 1, 2])
    assert pose_loss.tolist() == pytest.approx([0, 1 / 6, 4 / 6])


def test_gaze_is_read_from_the_head_pose_too():
    model, fused = network("audio"), torch.rand(2, 256)
    before = model.decode(fused).gaze
    model.head_pose.bias += 1
    after = model.decode(fused).gaze
    assert not torch.allclose(before, after, atol=1e-3)
    assert after.norm(dim=1).tolist() == pytest.approx([1, 1])


def test_the_temporal_model_looks_both_ways_and_repeats_a_still():
    model, frames = network("temporal"), 255 * torch.rand(1, 7, 3, 32, 32)
    for frame in (0, 6):
        other = frames.clone()
        other[:, frame] = 0
        assert not torch.equal(model.encode_video(other), model.encode_video(frames))
    still = frames[:, :1]
    assert torch.allclose(model.encode_video(still), model.encode_video(still.expand(-1, 7, -1, -1, -1)), atol=1e-5)


def test_forward_takes_the_middle_frames_at_any_size_and_either_input_alone():
    model, frames, fbank = network("audio-visual", 3), 255 * torch.rand(2, 7, 3, 32, 32), torch.rand(2, 55, 40)
    large = frames.repeat_interleave(8, 3).repeat_interleave(8, 4)
    video, audio = model.encode_video(frames[:, 2:5]), model.encode_audio(fbank)
    torch.testing.assert_close(model(large, fbank), model.decode(model.fuse(video, audio)))
    torch.testing.assert_close(model(frames), model.decode(model.fuse(video, None)))
    torch.testing.assert_close(model(fbank=fbank), model.decode(model.fuse(None, audio)))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "no input"),
        ({"frames": torch.zeros(1, 7, 32, 32, 3)}, "N × T × 3 × H × W"),
        ({"frames": torch.zeros(1, 2, 3, 32, 32)}, "T ≥ 3"),
        ({"fbank": torch.zeros(55, 40)}, "N × 55 × 40"),
    ],
)
def test_forward_says_what_is_wrong_with_its_input(inputs, message):
    with pytest.raises(ValueError, match=message):
        network("audio-visual", 3)(**inputs)


@pytest.mark.parametrize(("frames", "first", "last"), [(1, 24, 30), (3, 16, 38), (7, 0, 54)])
def test_fewer_frames_hear_only_their_own_sound(frames, first, last):
    model, fbank = network("audio", frames), torch.rand(1, 55, 40, requires_grad=True)
    model.encode_audio(fbank).sum().backward()
    assert fbank.grad[0].any(1).nonzero().flatten().tolist() == list(range(first, last + 1))


def test_backbone_weights_come_from_a_file_or_the_failure_says_what_to_do(tmp_path):
    weights, model = timm.create_model(BACKBONE).state_dict(), network("static", 1)
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    model.load_imagenet_weights(tmp_path / "model.safetensors")
    assert torch.equal(model.backbone.layer3[0].conv1.weight, weights["layer3.0.conv1.weight"])
    with pytest.raises(UserError, match="--no-pretrained"):
        model.load_imagenet_weights(tmp_path / "absent.safetensors")


def test_a_gpu_that_is_not_there_is_refused():
    with pytest.raises(UserError, match="no cuda:63"):
        pick_device("cuda:63")


def test_a_checkpoint_of_format_1_still_loads(tmp_path):
    """Spelt out, so that a renamed layer or setting fails here and not for a user. Such a change needs a new format."""
    layers = {"frame_features": (256, 512), "picture_features.0": (256, 512), "head_pose": (6, 256), "gaze": (3, 262)}
    layers |= {"sound_features.1.0": (512, 920), "sound_features.3.0": (256, 512)}
    layers |= {"fusion.0.0": (256, 512), "fusion.1.0": (256, 256)}
    shapes = {"pose_scale": (6,), "mean_head_pose": (6,), "mean_gaze": (3,), "pixel_mean": (3,), "pixel_std": (3,)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    for gates in ("ih_l0", "hh_l0", "ih_l0_reverse", "hh_l0_reverse"):
        shapes |= {f"lstm.weight_{gates}": (1024, 256), f"lstm.bias_{gates}": (1024,)}
    state = {f"model.{name}": torch.ones(shape) for name, shape in shapes.items()}
    state |= timm.create_model("resnet18", num_classes=0).state_dict(prefix="model.backbone.")
    about = {
        "format": 1,
        "corpus": "/data/corpus",
        "version": "v1",
        "manifest": 2,
        "data_sha256": "0" * 64,
        "labelers": {"detector": "s3fd", "landmarks": "fan", "head_pose": "img2pose", "gaze": "xgaze-resnet18"},
        "settings": {"supervision": "gaze", "modality_dropout": 0.0},
        "architecture": {"variant": "audio-visual", "frames": 3, "input_px": 64},
        "epochs": 5,
        "trained_videos": torch.tensor([7]),
    }
    torch.save({"avgaze": about, "state_dict": state}, tmp_path / "best.ckpt")
    loaded = load_checkpoint(tmp_path)
    assert (loaded.knows_head_pose, loaded.learnt_inputs, loaded.origin.manifest) == (False, {"both"}, 2)
    assert loaded.model.gaze.weight.eq(1).all()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_checkpoint_cannot_run_code(tmp_path):
    torch.save({"avgaze": {"format": FORMAT}, "state_dict": Trap(tmp_path / "sprung")}, tmp_path / "best.ckpt")
    with pytest.raises(UserError, match="not a checkpoint"):
        load_checkpoint(tmp_path)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "not a checkpoint"),
        (b"epoch,loss\n", "not a checkpoint"),
        (b"PK\x03\x04 cut short", "not a checkpoint"),
        (torch.zeros(2), "not a checkpoint"),
        ({"state_dict": {}}, "not a checkpoint"),
        ({"avgaze": {"format": FORMAT}}, "damaged"),
        ({"avgaze": {"format": FORMAT + 1}}, "Upgrade avgaze"),
    ],
)
def test_other_files_are_refused_plainly(tmp_path, contents, message):
    path = tmp_path / "some.ckpt"
    path.write_bytes(contents) if isinstance(contents, bytes) else torch.save(contents, path)
    with pytest.raises(UserError, match=message):
        load_checkpoint(path)
