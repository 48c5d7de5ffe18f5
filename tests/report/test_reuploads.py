from dataclasses import replace

import numpy as np
from upath import UPath

from avgaze.pipeline.copies.index import FootageIndex
from avgaze.pipeline.copies.reuploads import find_reuploads
from avgaze.pipeline.crops import encode_jpeg
from avgaze.pipeline.quality.report.stats import corpus_stats
from avgaze.pipeline.quality.report.warnings import quality_warnings
from tests.copies.footage import SCENES, compressed, footage
from tests.made_corpora import commit_version, video_rows

VIDEOS = [("train", footage(f"original-{n}", SCENES[n])) for n in range(5)] + [
    ("test", footage("copy-0", SCENES[0], 0.13, compressed)),
    ("validation", footage("dubbed-1", SCENES[1], 0.61, compressed, voice=SCENES[7])),
    ("train", footage("copy-2", SCENES[2], 0.13, compressed)),
    ("test", footage("same-face-elsewhere", replace(SCENES[3], seed=77))),
]


def pairs_of(corpus):
    found = find_reuploads(corpus, corpus.manifest.version)
    return [(pair.one.video_id, pair.other.video_id, pair.same_audio) for pair in found]


def test_only_look_alikes_in_another_split_are_reported_and_nothing_is_written(tmp_path):
    corpus = commit_version(tmp_path, VIDEOS)
    files = set(tmp_path.rglob("*"))
    assert pairs_of(corpus) == [("original-0", "copy-0", True), ("original-1", "dubbed-1", False)]
    assert set(tmp_path.rglob("*")) == files


def test_a_copy_at_a_url_gives_the_same_pairs(tmp_path):
    corpus = commit_version(tmp_path, VIDEOS)
    url = UPath(f"memory://{tmp_path.name}")
    for shard in corpus.manifest.version.shards:
        (url / shard.path).write_bytes((tmp_path / shard.path).read_bytes())
    assert pairs_of(replace(corpus, root=url)) == pairs_of(corpus)


def test_only_a_pair_with_the_same_sound_is_sent_to_repair(tmp_path):
    corpus = commit_version(tmp_path, VIDEOS)
    version = corpus.manifest.version
    found = quality_warnings(version, corpus_stats(corpus, version), find_reuploads(corpus, version))
    assert ["avgaze repair" in caution.advice for caution in found if caution.section == "reuploads"] == [True, False]


def test_blank_pictures_match_nothing(tmp_path):
    grey = encode_jpeg(np.full((256, 256, 3), 90, np.uint8))
    assert not pairs_of(
        commit_version(tmp_path, [(one, video_rows(one, 1, jpegs=[grey])) for one in ("train", "test")])
    )


def test_many_videos_of_one_picture_give_few_pairs_and_a_build_would_have_found_each_copy(tmp_path):
    videos = {f"{split}-{n}": (split, video_rows(f"{split}-{n}", 1)) for split in ("train", "test") for n in range(80)}
    pairs = pairs_of(commit_version(tmp_path / "all", videos.values()))
    copies = [(one, other) for one, other, same_audio in pairs if same_audio]
    assert copies and len(pairs) < len(videos)
    for split in ("train", "test"):
        index = FootageIndex(commit_version(tmp_path / split, [one for one in videos.values() if one[0] == split]))
        for first, later in copies if split == "train" else map(reversed, copies):
            assert first in [one.video_id for one in index.look_alikes([videos[later][1]])]
            assert index.shares_audio(first, [videos[later][1]])
