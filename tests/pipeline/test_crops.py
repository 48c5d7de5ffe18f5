import numpy as np
import pytest

from avgaze.labelers.patches import cut_patch, patch_to_image
from avgaze.pipeline.crops import crop_image, decode_jpeg, encode_jpeg, padded_share


def with_spot(x, y, sigma, size=1500):
    across, down = (np.exp(-((np.arange(size) + 0.5 - at) ** 2) / (2 * sigma**2)) for at in (x, y))
    return np.dstack([np.rint(255 * np.outer(down, across)).astype(np.uint8)] * 3)


def spot_in(patch):
    weights, places = patch[..., 0].astype(float), np.arange(len(patch)) + 0.5
    return np.array([weights.sum(0) @ places, weights.sum(1) @ places]) / weights.sum()


@pytest.mark.parametrize("side", [61.3, 256, 383, 390.7, 801, 2400.5])
def test_a_point_lands_where_the_box_says(side):
    spot = np.array([703.3, 811.8])
    corner = spot - side * np.random.default_rng(0).uniform(0.3, 0.7, 2)
    crop = crop_image(with_spot(*spot, side / 40), (*corner, *(corner + side)))
    assert spot_in(crop) == pytest.approx((spot - corner) * 256 / side, abs=0.05)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("side", [50, 700])
def test_a_turned_patch_maps_back_to_the_picture(side, mirror):
    to_image = patch_to_image(700 + side / 5, 800 - side / 9, side, 0.7, 64, mirror)
    patch = cut_patch(with_spot(700, 800, side / 25), to_image, 64)
    assert to_image @ [*spot_in(patch), 1] == pytest.approx([700, 800], abs=side / 640)


@pytest.mark.parametrize("side", [500, 700, 1111])
def test_fine_stripes_shrink_to_grey(side):
    stripes = np.zeros((1200, 1200, 3), np.uint8)
    stripes[:, ::2] = 255
    assert np.ptp(crop_image(stripes, (20.3, 20, 20.3 + side, 20 + side))) < 4


@pytest.mark.parametrize(
    ("box", "share"),
    [((0, 0, 256, 256), 0), ((-100, 0, 100, 200), 0.5), ((-600, -400, 1000, 1200), 0.953), ((900, 0, 1900, 1000), 1)],
)
def test_past_the_edge_is_black(box, share):
    assert padded_share(box, 400, 300) == pytest.approx(share, abs=1e-3)
    assert crop_image(np.full((300, 400, 3), 255, np.uint8), box).mean() / 255 == pytest.approx(1 - share, abs=0.005)


def test_a_jpeg_keeps_its_colours_and_junk_is_refused():
    red = np.full((256, 256, 3), (200, 30, 60), np.uint8)
    assert abs(decode_jpeg(encode_jpeg(red)).astype(int) - red).max() <= 2
    for junk in (b"", b"<html>"):
        with pytest.raises(ValueError, match="not a JPEG"):
            decode_jpeg(junk)
