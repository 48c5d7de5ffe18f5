"""A public-domain portrait that a dependency ships, and its crop."""

from functools import cache

from skimage import data

from labelers.embedded import load_embedded
from labelers.faces import Region
from labelers.labelling import settle
from pipeline.crops import crop_image

ASTRONAUT_BOX = (180, 85, 270, 175)
ASTRONAUT_CENTRE = (224, 117)

embedded = cache(load_embedded)


def astronaut():
    return data.astronaut()


@cache
def _crop():
    [face] = settle(embedded().landmarks, [astronaut()], [Region(ASTRONAUT_BOX)])
    return crop_image(astronaut(), face.crop_box_px())


def astronaut_crop():
    return _crop().copy()
