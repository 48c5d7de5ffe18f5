"""The teachers against what their upstream code gives on seeded weights, wrapped as each published file is."""

import json
import re
import runpy
import shutil

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.torch import save_file
from torchvision.ops import box_iou

from avgaze.labelers.faces import Face
from avgaze.labelers.geometry import rotation_matrix
from avgaze.labelers.paper import normalisation
from avgaze.labelers.paper.head_pose import POSE_DEVIATION, POSE_MEAN, Img2Pose, pose_in_image
from avgaze.labelers.paper.networks.img2pose import Img2PoseNetwork
from avgaze.labelers.paper.networks.inputs import imagenet_input
from avgaze.labelers.paper.networks.running import load_network, on_device
from avgaze.labelers.paper.search import Search
from avgaze.labelers.paper.weights import TEACHERS
from tests.teachers.made_weights import in_float32
from tests.teachers.portrait import warped

pytestmark = pytest.mark.parity


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)  # hundreds of megabytes


def reference(shared, name):
    """The vectors, and the weights that they were made with."""
    vectors = np.load(shared / "teachers" / f"{name}.npz")
    seeded_weights = runpy.run_path(shared / "teachers" / "seeded_weights.py")["seeded_weights"]
    arrays = seeded_weights(shared / "teachers" / f"{name}.keys.json", str(vectors["salt"]))
    return vectors, {key: torch.from_numpy(array) for key, array in arrays.items()}


def save_as_of_2020(contents, file):
    torch.save(contents, file, _use_new_zipfile_serialization=False)


def save_as_on_hub(tensors, folder, name):
    file = folder / TEACHERS[name].source.paths[0]
    file.parent.mkdir(parents=True)
    save_file(tensors, file)
    return file


def training_state():
    weight = torch.nn.Parameter(torch.ones(1))
    optimiser = torch.optim.Adam([weight])
    weight.sum().backward()
    optimiser.step()
    return optimiser.state_dict(), torch.optim.lr_scheduler.StepLR(optimiser, 10).state_dict()


@pytest.fixture(scope="module")
def img2pose(shared, tmp_path_factory, device):
    vectors, tensors = reference(shared, "img2pose")
    folder = tmp_path_factory.mktemp("img2pose")
    save_as_of_2020({"fpn_model": tensors, "optimizer": training_state()[0]}, folder / "img2pose_v1_ft_300w_lp.pth")
    network = in_float32("img2pose", folder, device)
    shutil.rmtree(folder)
    return vectors, tensors, network


def searching(network, search):
    with torch.device("meta"):
        module = Img2PoseNetwork(search)
    module.load_state_dict(network.module.state_dict(), assign=True)
    module._anchors = type(module._anchors)(module._anchors.sizes, module._anchors.aspect_ratios)
    return on_device("img2pose", module, network.device)


@torch.inference_mode()
def propose(network, image):
    found = network.module.propose(torch.from_numpy(image[None]).to(network.device))
    return [part[0].cpu().numpy() for part in found[:4]], found.size_px


def assert_same_poses(poses, expected):
    assert_allclose(poses[:, :3], expected[:, :3], atol=3e-4)
    assert_allclose(poses[:, 3:] / expected[:, 5:], expected[:, 3:] / expected[:, 5:], atol=3e-4)


def face_that_fills(box):
    """Landmarks around which img2pose would draw this box."""
    x0, y0, x1, y1 = box
    width, height = (x1 - x0) / 1.1, (y1 - y0) / 1.4
    corners = [(x0 + 0.05 * width, y0 + 0.35 * height, 0), (x1 - 0.05 * width, y1 - 0.05 * height, 0)]
    return Face(np.array(corners * 34, np.float32), 1.0)


@pytest.mark.parametrize("case", ["square", "tall", "native", "wide", "full"])
def test_img2pose_proposes_scores_and_poses_as_upstream(img2pose, case):
    vectors, _, network = img2pose
    expected = {key.removeprefix(f"{case}_"): vectors[key] for key in vectors if key.startswith(case)}
    network = searching(network, Search(*expected["settings"].tolist()))
    (boxes, _, logits, raw), size = propose(network, expected["image"])
    scores = 1 / (1 + np.exp(-logits))
    assert size[::-1] == tuple(expected["resized_hw"])

    # Among 1,000, near ties change the order, so the best five detections are looked up by their boxes.
    kept = expected["kept"][: 5 if case == "full" else None]
    theirs = kept if case == "full" else np.arange(10)
    ours = [abs(boxes - box).sum(1).argmin() for box in expected["proposals"][theirs]] if case == "full" else theirs
    assert_allclose(boxes[ours], expected["proposals"][theirs], atol=0.05)
    assert_allclose(scores[ours], expected["proposal_scores"][theirs], atol=5e-4)
    assert_allclose(raw[ours], expected["pose_raw"][theirs], atol=2e-3)
    ours = ours if case == "full" else kept
    poses = pose_in_image(raw[ours] * POSE_DEVIATION + POSE_MEAN, boxes[ours], np.array([size] * len(ours)))
    assert_same_poses(poses, expected["poses"][: len(ours)])


@torch.inference_mode()
def test_img2pose_feature_maps_match_upstream_also_without_the_finest(img2pose):
    vectors, _, network = img2pose
    for module in (network.module, searching(network, Search(400, 1400, 500, 10)).module):
        levels = module.pyramid(
            module.resized(torch.from_numpy(vectors["square_image"][None]).to(network.device)).tensors
        )
        for level, features in enumerate(levels, module.search.finest_level):
            assert_allclose(features[0, :4].cpu(), vectors[f"square_fpn{level}"], atol=2e-3)
        assert level == 4


def test_img2pose_default_search_keeps_upstreams_large_proposals(img2pose):
    vectors, _, network = img2pose
    (boxes, _, _, raw), _ = propose(network, vectors["square_image"])
    expected = vectors["square_proposals"]
    large = np.flatnonzero((expected[:, 2:] - expected[:, :2]).prod(1) >= 112**2)
    ours = [abs(boxes - box).sum(1).argmin() for box in expected[large]]
    assert len(large) >= 2
    assert_allclose(boxes[ours], expected[large], atol=0.05)
    assert_allclose(raw[ours], vectors["square_pose_raw"][large], atol=2e-3)


@pytest.mark.parametrize("case", ["square", "tall"])
def test_img2pose_labels_the_known_face_as_upstream_would(img2pose, case):
    vectors, _, network = img2pose
    image, proposals, kept = (vectors[f"{case}_{field}"] for field in ("image", "proposals", "kept"))
    to_image = np.tile(image.shape[1::-1] / vectors[f"{case}_resized_hw"][::-1], 2)
    labeler = Img2Pose(searching(network, Search(400, 1400, 500, 10)), {})
    # Upstream's best detection, and its best one elsewhere in the picture, as a speaker beside a listener.
    apart = box_iou(torch.from_numpy(proposals[kept]), torch.from_numpy(proposals[kept[:1]]))[:, 0] < 0.05
    wanted = [0, int(apart.nonzero()[0])]
    faces = [face_that_fills(box) for box in (*proposals[kept[wanted]] * to_image, (900, 900, 990, 990))]
    poses = labeler.estimate([image] * 3, faces)
    assert_same_poses(poses[:2], vectors[f"{case}_poses"][wanted])
    assert np.isnan(poses[2]).all()


@pytest.mark.parametrize("layout", ["hub", "hub with old pyramid keys", "distributed training"])
def test_img2pose_reads_every_published_layout(img2pose, folder, layout):
    _, tensors, official = img2pose
    tensors = {key.removeprefix("module."): tensor for key, tensor in tensors.items()}
    if layout == "distributed training":
        (folder / "models").mkdir()
        torch.save({"fpn_model": tensors}, folder / "models" / "img2pose_v1.pth")
    else:
        if layout == "hub":
            tensors = {re.sub(r"(_blocks\.\d)", r"\1.0", key): tensor for key, tensor in tensors.items()}
        config = {"pose_mean": POSE_MEAN, "pose_stddev": POSE_DEVIATION}
        save_as_on_hub(tensors, folder, "img2pose").with_name("config.json").write_text(json.dumps(config))
    loaded = load_network("img2pose", folder, official.device).module.state_dict()
    torch.testing.assert_close(loaded, official.module.state_dict(), rtol=0, atol=0)


def test_img2pose_geometry(shared):
    vectors = np.load(shared / "teachers" / "img2pose-geometry.npz")
    poses = pose_in_image(vectors["pose_local"], vectors["proposal"], vectors["image_hw"][:, ::-1])
    assert_allclose(poses, vectors["pose_global"], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "upstream", "file"),
    [
        ("xgaze-resnet18", "ptgaze-resnet18", None),
        ("xgaze-resnet18", "ptgaze-resnet18", "eth-xgaze_resnet18.pth"),
        ("xgaze-resnet50", "eth-xgaze-resnet50", "epoch_24_ckpt.pth.tar"),
        ("unigaze", "unigaze-b16", None),
    ],
)
def test_gaze_networks(shared, folder, device, name, upstream, file):
    vectors, tensors = reference(shared, upstream)
    optimiser, schedule = training_state()
    if file is None:
        save_as_on_hub(tensors, folder, name)
    elif name == "xgaze-resnet18":
        torch.save({"model": tensors}, folder / file)
    else:
        contents = {"epoch": 25, "model_state": tensors, "optim_state": optimiser, "scheule_state": schedule}
        save_as_of_2020(contents, folder / file)
    angles = in_float32(name, folder, device)([(image, np.eye(3, dtype=np.float32)) for image in vectors["images"]])
    assert_allclose(
        imagenet_input(torch.from_numpy(vectors["images"]))[..., :8, :8], vectors["input_corner"], atol=1e-6
    )
    assert_allclose(angles, vectors["pitch_yaw"], atol=1e-4, rtol=0)


def test_normalisation(shared, device):
    vectors = np.load(shared / "teachers" / "normalisation.npz")
    assert_allclose(normalisation.FACE_MODEL_MM, vectors["face_model"], atol=1e-4)
    turns, warps = normalisation.virtual_cameras(
        vectors["camera"], rotation_matrix(vectors["head_rvec"]), vectors["face_centre"]
    )
    assert_allclose(turns, vectors["rotation"], atol=1e-6, rtol=0)
    assert_allclose(warps, vectors["warp"], atol=1e-6, rtol=0)
    assert_allclose(normalisation.gaze_in_camera(vectors["pitch_yaw"], turns), vectors["gaze_camera"], atol=1e-6)
    for warp, expected in zip(normalisation.patch_to_crop(warps), vectors["patches"], strict=True):
        assert abs(warped(vectors["image"], warp, device=device) - expected.astype(float)).mean() < 1


def test_the_fit_finds_upstreams_face_centre(shared):
    vectors = np.load(shared / "teachers" / "normalisation.npz")
    truth = rotation_matrix(vectors["head_rvec"])
    rotations, centres = normalisation.fit_face(vectors["landmarks"], vectors["camera"], truth)
    assert_allclose(rotations, truth, atol=1e-5)
    assert_allclose(centres, vectors["face_centre"], atol=0.01)
