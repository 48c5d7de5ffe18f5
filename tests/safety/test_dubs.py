"""A recording that is mostly dubbed keeps only what surely has its own voice."""

from dataclasses import replace

import numpy as np

from avgaze.pipeline.rendering import Scene, render_audio, render_clip
from avgaze.pipeline.stages import extract
from tests.corpora import rows
from tests.relabel.stand_ins import manifest

SCENE = Scene("astronaut", 9.6, (320, 240), seed=2, face_px=90)


def test_a_narrow_pass_stands_alone_but_not_beside_more_windows_that_fail(build, tmp_path, monkeypatch):
    def unsure(*arguments):
        return (replace(choice, is_sure=False) for choice in speakers(*arguments))

    speakers = extract.speakers
    monkeypatch.setattr(extract, "speakers", unsure)
    audio = np.r_[render_audio(SCENE)[:48_000], render_audio(replace(SCENE, seed=1))[48_000:]]
    (tmp_path / "in").mkdir()
    render_clip(SCENE, tmp_path / "in/dubbed.mp4", audio=audio)
    render_clip(replace(SCENE, seconds=3), tmp_path / "in/own.mp4")
    build(tmp_path / "c", tmp_path / "in", speaker_check=True)
    assert {row["source"] for row in rows(tmp_path / "c")} == {"own.mp4"}
    assert manifest(tmp_path / "c").funnel.clips == {"done": 1, "other_voice": 1}
