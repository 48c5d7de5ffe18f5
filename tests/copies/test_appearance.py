import itertools
from dataclasses import replace

import cv2
import numpy as np
import pytest

from avgaze.pipeline.copies.appearance import LEAST_SIMILARITY, similarities, thumbnail_of
from avgaze.pipeline.copies.search import FrameSearch
from avgaze.pipeline.copies.signatures import Signatures, signatures_of
from avgaze.pipeline.crops import crop_image, decode_jpeg, encode_jpeg
from tests.copies.footage import SCENES, footage
from tests.made_corpora import rendered_jpeg
from tests.portraits import astronaut_crop


def bordered(crop, top, bottom, left, right):
    return np.pad(crop[top:bottom, left:right], ((top, 256 - bottom), (left, 256 - right), (0, 0)))


CHANGES = {
    "mirror": lambda crop: crop[:, ::-1],
    "grey": lambda crop: cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY)[..., None].repeat(3, 2),
    "gamma": lambda crop: 255 * (crop / 255) ** 0.6,
    "contrast": lambda crop: 60 + 0.5 * crop,
    "tint": lambda crop: crop * [0.8, 1, 0.6],
    "small": lambda crop: cv2.resize(cv2.resize(crop, (48, 48), interpolation=cv2.INTER_AREA), (256, 256)),
    "letterbox": lambda crop: bordered(crop, 37, 230, 0, 256),
    "tight crop": lambda crop: bordered(crop, 45, 240, 41, 219),
    "another box": lambda crop: crop_image(crop, (6, -2, 256, 248)),
    "rotation": lambda crop: cv2.warpAffine(crop, cv2.getRotationMatrix2D((128, 128), 3, 1), (256, 256)),
    "stretch": lambda crop: cv2.resize(crop[:, 12:-12], (256, 256)),
    "caption": lambda crop: cv2.rectangle(crop, (0, 222), (256, 248), (255, 255, 0), cv2.FILLED),
    "several": lambda crop: 255 * (bordered(crop, 30, 256, 0, 225)[:, ::-1] / 255) ** 1.3,
}


def found(stored, crop):
    search = FrameSearch()
    thumbnail = thumbnail_of(encode_jpeg(stored))[None]
    search.add(Signatures(np.array(["stored"]), np.ones(1, np.uint64), thumbnail), "train")
    return bool(search.matches(thumbnail_of(encode_jpeg(np.ascontiguousarray(crop, np.uint8)))[None]))


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_picture_is_found(change):
    assert found(astronaut_crop(), CHANGES[change](astronaut_crop()))


@pytest.mark.parametrize("change", CHANGES)
def test_another_person_in_the_same_room_and_clothes_is_not(change):
    one, other = (decode_jpeg(rendered_jpeg(replace(SCENES[0], portrait=name), 0)) for name in ("hopper", "astronaut"))
    assert not found(np.ascontiguousarray(CHANGES[change](one), np.uint8), CHANGES[change](other))


@pytest.mark.parametrize("level", [0, 90, 255])
def test_a_blank_picture_matches_nothing(level):
    blank = np.full((256, 256, 3), level, np.uint8)
    assert not found(blank, blank)


def test_similarity_is_the_same_in_either_order_and_in_any_batch():
    one, other = (signatures_of(footage("a", SCENES[0], start)).thumbnails for start in (0.0, 0.9))
    together = similarities(one, other)
    assert together == pytest.approx(similarities(other, one), abs=1e-5)
    assert together.tolist() == [similarities(a[None], b[None])[0] for a, b in zip(one, other, strict=True)]


def test_no_two_scenes_of_the_demo_look_alike():
    videos = [signatures_of(footage("a", scene, chunks=14)).thumbnails for scene in SCENES]
    for one, other in itertools.combinations(videos, 2):
        views = np.concatenate([one, one[..., ::-1]])
        assert similarities(views.repeat(len(other), 0), np.tile(other, (len(views), 1, 1))).max() < LEAST_SIMILARITY


@pytest.mark.parametrize("data", [b"", b"no picture", encode_jpeg(np.zeros((64, 96, 3), np.uint8))])
def test_what_is_no_crop_is_refused(data):
    with pytest.raises(ValueError, match="not a JPEG crop"):
        thumbnail_of(data)
