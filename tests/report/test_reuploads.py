from dataclasses import replace

import cv2
import numpy as np

from pipeline.copies.reuploads import find_reuploads
from pipeline.crops import decode_jpeg, encode_jpeg
from pipeline.rendering import demo_scenes
from tests.made_corpora import commit_version, rendered_jpeg, video_rows

SCENES = demo_scenes()


def reuploaded(frame):
    """Smaller, brighter and badly compressed."""
    small = cv2.convertScaleAbs(cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), None, 1.05, 8)
    return cv2.imdecode(cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 35])[1], cv2.IMREAD_COLOR)


def footage(video_id, scene, start=0.0, alter=lambda frame: frame):
    return video_rows(video_id, 8, jpegs=[rendered_jpeg(scene, start + 0.42 * n, alter) for n in range(8)])


def found(root, videos):
    corpus = commit_version(root, videos)
    return [(pair.one.video_id, pair.other.video_id) for pair in find_reuploads(corpus, corpus.manifest.version)]


def test_only_copies_in_another_split_are_reported(tmp_path):
    videos = [("train", footage(f"original-{n}", SCENES[n])) for n in range(5)]
    videos += [
        ("test", footage("copy-0", SCENES[0], 0.13, reuploaded)),
        ("validation", footage("copy-1", SCENES[1], 0.61, reuploaded)),
        ("train", footage("copy-2", SCENES[2], 0.13, reuploaded)),
        ("test", footage("same-face-elsewhere", replace(SCENES[3], seed=77))),
    ]
    assert sorted(found(tmp_path, videos)) == [("original-0", "copy-0"), ("original-1", "copy-1")]


def test_blank_pictures_match_nothing(tmp_path):
    grey = encode_jpeg(np.full_like(decode_jpeg(rendered_jpeg(SCENES[0], 0)), 90))
    assert found(tmp_path, [(split, video_rows(split, 1, jpegs=[grey])) for split in ("train", "test")]) == []
