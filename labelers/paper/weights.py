"""Where each teacher's weights come from, and under which licence. Cheap to import."""

from dataclasses import dataclass

from avgaze.labelers.paper.sources import Download, Hub
from avgaze.labelers.weights import Weights

POSE_CONFIG_FILE = "config.json"
POSE_MEAN_FILE = "WIDER_train_pose_mean_v1.npy"
POSE_DEVIATION_FILE = "WIDER_train_pose_stddev_v1.npy"
FINE_TUNED_POSE_FILE = "img2pose_v1_ft_300w_lp.pth"

_FACE_ALIGNMENT = "https://www.adrianbulat.com/downloads/python-fan/"
_UNIGAZE_LICENCE = "ModelGo MG-NC-RAI-2.0 (non-commercial; published labels need a notice; students are derivatives)"


@dataclass(frozen=True, kw_only=True)
class Teacher(Weights):
    """A published torch network: its weights, the role that it fills, and the package that defines its layers."""

    role: str
    package: str = "torchvision"


TEACHERS = {
    teacher.name: teacher
    for teacher in (
        Teacher(
            name="s3fd",
            role="detector",
            licence="BSD-3-Clause",
            source=Download(
                _FACE_ALIGNMENT + "s3fd-619a316812.pth",
                "619a31681264d3f7f7fc7a16a42cbbe8b23f31a256f75a366e5a1bcd59b33543",
            ),
            package="face_alignment",
        ),
        Teacher(
            name="fan",
            role="landmarks",
            licence="BSD-3-Clause",
            source=Download(
                _FACE_ALIGNMENT + "2DFAN4-11f355bf06.pth.tar",
                "11f355bf0693120222f5955ce3f9dc8fb5763ebb30a47d7906e509490d32e4aa",
            ),
            package="face_alignment",
        ),
        Teacher(
            name="img2pose",
            role="head_pose",
            licence="CC BY-NC 4.0 (non-commercial)",
            source=Hub("py-feat/img2pose", ("model.safetensors", POSE_CONFIG_FILE)),
            # Upstream's zip unpacks into models/.
            official=tuple(
                folder + name for name in (FINE_TUNED_POSE_FILE, "img2pose_v1.pth") for folder in ("", "models/")
            ),
            companions=(POSE_MEAN_FILE, POSE_DEVIATION_FILE),
            addresses={
                FINE_TUNED_POSE_FILE: "https://drive.google.com/file/d/1wSqPr9h1x_TOaxuN-Nu3OlTmhqnuf6rZ",
                "img2pose_v1.pth": "the zip at https://drive.google.com/file/d/1OvnZ7OUQFg2bAgFADhT7UnCkSaXst10O",
            },
        ),
        Teacher(
            name="xgaze-resnet18",
            role="gaze",
            licence="CC BY-NC-SA 4.0 (non-commercial), assumed from its training data, ETH-XGaze",
            source=Hub("hysts/ptgaze-eth-xgaze-resnet18"),
            official=("eth-xgaze_resnet18.pth",),
            addresses={"eth-xgaze_resnet18.pth": "https://github.com/hysts/pytorch_mpiigaze_demo/releases/tag/v0.2.2"},
        ),
        Teacher(
            name="xgaze-resnet50",
            role="gaze",
            licence="CC BY-NC-SA 4.0 (non-commercial)",
            source="https://drive.google.com/file/d/1Ma6zJrECNTjo_mToZ5GKk7EF-0FS4nEC",
            official=("epoch_24_ckpt.pth.tar",),
        ),
        *(
            Teacher(
                name=name,
                role="gaze",
                licence=_UNIGAZE_LICENCE,
                source=Hub("UniGaze/UniGaze-models", (file,)),
                official=(file,),
                package="timm",
            )
            for name, file in (
                ("unigaze", "unigaze_b16_joint.safetensors"),
                ("unigaze-l16", "unigaze_l16_joint.safetensors"),
                ("unigaze-h14", "unigaze_h14_joint.safetensors"),
            )
        ),
    )
}
