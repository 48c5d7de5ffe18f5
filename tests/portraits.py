"""A public-domain portrait that a dependency ships, and its crop."""

from functools import cache

from skimage import data

from avgaze.labelers.embedded import load_embedded
from avgaze.labelers.faces import Region
from avgaze.labelers.refining import refine_landmarks
from avgaze.pipeline.crops import crop_image

ASTRONAUT_BOX = (180, 85, 270, 175)
ASTRONAUT_CENTRE = (224, 117)

embedded = cache(load_embedded)


def astronaut():
    return data.astronaut()


@cache
def _crop():
    [face] = refine_landmarks(embedded().landmarks, [astronaut()], [Region(ASTRONAUT_BOX)])
    return crop_image(astronaut(), face.crop_box_px())


def astronaut_crop():
    return _crop().copy()
