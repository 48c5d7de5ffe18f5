"""Of several sound tracks, the one with the speech is used."""

import pytest

from avgaze.pipeline.video import sound_tracks
from avgaze.pipeline.video.container import probe
from tests.corpora import ffmpeg

# Syllables of a buzz whose pitch rises and falls.
VOICE = "aevalsrc='0.4*(mod(140*t+5*sin(9*t),1)-0.5)*max(0,sin(2*PI*2.5*t))':s=16000"
SILENCE = "anullsrc=r=16000:cl=mono"
TONE = "sine=r=16000"
NO_SPEECH = {
    "silence": SILENCE,
    "hiss": "anoisesrc=r=16000:a=0.3:seed=1",
    "rumble": "anoisesrc=r=16000:c=brown:seed=1",
    "tone": TONE,
    "beeps": "aevalsrc='0.5*sin(2*PI*333*t)*lt(mod(t,0.5),0.2)':s=16000",
    "crosstalk": f"{VOICE},volume=-60dB",
    "empty": f"{TONE},atrim=end_sample=0",
}


def chosen(path, *tracks, options=(), seconds=3):
    """The number, from 0, of the sound track that is taken."""
    sources = [
        part for source in ("color=s=32x32:r=2", *tracks) for part in ("-f", "lavfi", "-t", seconds, "-i", source)
    ]
    maps = [part for number in range(len(tracks) + 1) for part in ("-map", number)]
    ffmpeg(*sources, *maps, "-c:v", "mpeg4", "-c:a", "mp2" if path.suffix == ".ts" else "alac", *options, path)
    return probe(path).audio_stream - 1


@pytest.mark.parametrize("kind", NO_SPEECH)
def test_speech_wins_over_a_first_track_that_has_none(tmp_path, kind):
    assert chosen(tmp_path / "clip.mkv", NO_SPEECH[kind], VOICE) == 1


@pytest.mark.parametrize("name", ["clip.mp4", "clip.ts"])
def test_the_third_track_is_found_in_other_containers(tmp_path, name):
    assert chosen(tmp_path / name, SILENCE, TONE, VOICE, options=("-output_ts_offset", 70)) == 2


def test_a_default_track_with_quieter_and_less_speech_stays(tmp_path):
    little = f"{VOICE},volume='0.05*lt(t,1)':eval=frame"
    assert chosen(tmp_path / "first.mkv", little, VOICE) == 0
    second = ("-disposition:a:0", 0, "-disposition:a:1", "default")
    assert chosen(tmp_path / "second.mkv", VOICE, little, options=second) == 1


def test_a_commentary_comes_last(tmp_path):
    assert chosen(tmp_path / "clip.mkv", SILENCE, VOICE, VOICE, options=("-disposition:a:1", "comment")) == 2


def test_speech_that_starts_after_minutes_is_found(tmp_path):
    assert chosen(tmp_path / "clip.mkv", SILENCE, f"{VOICE},volume='gt(t,90)':eval=frame", seconds=130) == 1


def test_without_speech_the_first_audible_track_is_used(tmp_path):
    assert chosen(tmp_path / "clip.mkv", SILENCE, TONE, NO_SPEECH["hiss"]) == 1


def test_a_lone_track_is_not_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr(sound_tracks, "unbroken_runs", None)
    assert chosen(tmp_path / "clip.mkv", SILENCE) == 0


def test_a_real_voice_wins_over_loud_hiss(tmp_path, shared):
    video = shared / "data/video/cafeteria.mp4"
    hiss = ("-f", "lavfi", "-t", 8, "-i", NO_SPEECH["hiss"])
    ffmpeg("-i", video, *hiss, "-map", "0:v", "-map", 1, "-map", "0:a", "-c", "copy", path := tmp_path / "clip.mkv")
    assert probe(path).audio_stream == 2
