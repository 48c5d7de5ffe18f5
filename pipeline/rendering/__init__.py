"""Talking-head clips with known motion and sound, rendered from two public-domain portraits."""

from avgaze.pipeline.rendering.audio import render_audio
from avgaze.pipeline.rendering.clip import render_clip
from avgaze.pipeline.rendering.demo import demo_scenes
from avgaze.pipeline.rendering.frame import draw_speaker, render_frame
from avgaze.pipeline.rendering.scene import Pose, Scene

__all__ = ["Pose", "Scene", "demo_scenes", "draw_speaker", "render_audio", "render_clip", "render_frame"]
