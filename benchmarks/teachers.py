"""Time each teacher: python benchmarks/teachers.py [--device cuda:0] [--threads N] [NAME ...]

The networks are untrained, which costs the same: no step's size depends on what they find, except S3FD's last.
"""

import argparse
import time

import numpy as np
import torch
from skimage.data import astronaut

from avgaze.labelers.devices import devices
from avgaze.labelers.embedded import load_embedded
from avgaze.labelers.paper.detector import S3fd
from avgaze.labelers.paper.gaze import NormalisedGaze
from avgaze.labelers.paper.head_pose import Img2Pose
from avgaze.labelers.paper.landmarks import Fan
from avgaze.labelers.paper.networks.img2pose import Img2PoseNetwork
from avgaze.labelers.paper.networks.running import build_network, on_device
from avgaze.labelers.paper.search import AFLW2000_SEARCH
from avgaze.labelers.paper.weights import TEACHERS
from avgaze.labelers.refining import refine_landmarks
from avgaze.pipeline.crops import crop_image

MANY = {"candidates": 6000, "proposals": 1000}
SLOWER_SEARCHES = {
    "1,000 proposals": AFLW2000_SEARCH._replace(**MANY),
    "10 proposals, whole pyramid": AFLW2000_SEARCH._replace(finest_level=0),
    "1,000 proposals, whole pyramid": AFLW2000_SEARCH._replace(finest_level=0, **MANY),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[name for name in TEACHERS if not name.startswith("unigaze-")])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    device = devices(options.device)[0]
    # On one thread, CPU time says the same as the clock, and other programs disturb it less.
    clock = time.process_time if device == "cpu" and options.threads == 1 else time.perf_counter

    embedded, photo = load_embedded(), astronaut()
    (face,) = refine_landmarks(embedded.landmarks, [photo], embedded.detector.detect([photo], 64)[0][:1])
    crop = crop_image(photo, face.crop_box_px())
    (face,) = refine_landmarks(embedded.landmarks, [crop], embedded.detector.detect([crop], 64)[0][:1])
    pose, frame = embedded.head_pose.estimate([crop], [face]), np.resize(photo, (360, 640, 3))

    def seconds_each(name: str, module: torch.nn.Module) -> float:
        network = on_device(name, module, device)

        def label(count: int) -> object:
            match TEACHERS[name].role:
                case "detector":
                    return S3fd(network).detect([frame] * count, 32)
                case "landmarks":
                    return Fan(network).locate([crop] * count, [face.region()] * count)
                case "head_pose":
                    return Img2Pose(network, {}).estimate([crop] * count, [face] * count)
            # The network and its warp: the work on the CPU is timed apart.
            return network(patches * count)

        label(1)
        times = []
        for _ in range(options.repeats):
            start = clock()
            label(network.batch_size)
            times.append((clock() - start) / network.batch_size)
        return float(np.median(times))

    patches: list = []
    gaze = NormalisedGaze(lambda samples: patches.extend(samples) or [np.zeros(2)] * len(samples), embedded.gaze)
    start = time.process_time()
    gaze.estimate([crop] * 112, [face] * 112, pose.repeat(112, 0))
    print(f"{'the face fit and open eyes, on the CPU':42}{(time.process_time() - start) / 112 * 1000:9.1f} ms")
    del patches[1:]

    seconds = {}
    for name in options.names:
        seconds[name] = seconds_each(name, build_network(name))
        print(f"{f'{name} on {device}':42}{seconds[name] * 1000:9.1f} ms", flush=True)
        for title, search in SLOWER_SEARCHES.items() if name == "img2pose" else ():
            slower = seconds_each(name, Img2PoseNetwork(search))
            print(f"  {title:40}{slower * 1000:9.1f} ms  {slower / seconds[name]:.1f} ×", flush=True)
    if {"img2pose", "xgaze-resnet18"} <= set(seconds):
        print(f"img2pose and xgaze-resnet18: {1 / (seconds['img2pose'] + seconds['xgaze-resnet18']):.1f} crops/s")


if __name__ == "__main__":
    main()
