"""Talking-head clips with known motion and sound, rendered from two public-domain portraits."""

from pipeline.rendering.clip import render_clip
from pipeline.rendering.demo import demo_scenes
from pipeline.rendering.picture import draw_speaker, render_frame
from pipeline.rendering.scene import Pose, Scene
from pipeline.rendering.sound import render_audio

__all__ = ["Pose", "Scene", "demo_scenes", "draw_speaker", "render_audio", "render_clip", "render_frame"]
