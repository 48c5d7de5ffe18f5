"""A real face as a stored crop."""

import functools

from skimage.data import astronaut

from avgaze.labelers.embedded import load_embedded
from avgaze.labelers.labelling import find_landmarks
from avgaze.labelers.paper.networks.pixels import to_device, to_host, warp
from avgaze.labelers.refining import refine_landmarks
from avgaze.pipeline.crops import crop_image


def warped(image, to_image, size=224, device="cpu"):
    """The patch that a network sees for this sample."""
    return to_host(warp(to_device([image], device), to_device([to_image], device), size))[0]


@functools.cache
def portrait():
    """The crop, its landmarks, and its head pose as 1 × 6."""
    embedded, photo = load_embedded(), astronaut()
    (face,) = refine_landmarks(embedded.landmarks, [photo], embedded.detector.detect([photo], 64)[0][:1])
    crop = crop_image(photo, face.crop_box_px())
    ((face,),) = find_landmarks(embedded, [[crop]])
    return crop, face, embedded.head_pose.estimate([crop], [face])
