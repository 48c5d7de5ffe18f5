"""Each set's layout, filled with rendered heads. Labels are written here by the set's own rule, not by ours."""

import numpy as np
from PIL import Image
from scipy.io import wavfile

from avgaze.pipeline.rendering import Pose, Scene, render_frame
from tests.trainer.corpora import cue

LOOKS = [(10, -30), (-10, 30), (10, 15), (-10, -15), (0, 0)]  # degrees up, and to the image's right


def looking(up, right, person=0):
    poses = (Pose(0, pitch_deg=up, yaw_deg=-right),)
    return Scene("hopper", 1, (200, 160), seed=100 + person, face_px=64, face_at=(0.4, 0.5), poses=poses)


def save(path, scene):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(render_frame(scene, 0)).save(path)


def make_cave(folder):
    for person in range(6):
        for up, right in LOOKS:
            name = f"Columbia Gaze Data Set/{person:04d}/{person:04d}_2m_-15P_{up}V_{right}H.jpg"
            save(folder / name, looking(up, right, person))


def make_gaze360(folder, people=6):
    lines = {"train": [], "test": []}
    for person in range(people):
        for number, (up, right) in enumerate(LOOKS):
            name = f"rec_{person:03d}/head/000000/{10 * number:06d}.jpg"
            save(folder / "imgs" / name, looking(up, right, person))
            pitch, yaw = np.radians([up, -right])  # yaw = atan2(x, −z), and x points left
            gaze = np.cos(pitch) * np.sin(yaw), np.sin(pitch), -np.cos(pitch) * np.cos(yaw)
            lines["test" if person >= people * 2 // 3 else "train"].append("{} {} {} {} \n".format(name, *gaze))
    for split, listed in lines.items():
        (folder / f"{split}.txt").write_text("".join(listed))


def mpii_line(name, centre_mm, target_mm, landmarks=(66, 72, 75, 72, 85, 72, 94, 72, 70, 100, 90, 100)):
    return " ".join(map(str, [name, 0, 0, *landmarks, *[0] * 6, *centre_mm, *target_mm, "left"])) + "\n"


def make_mpii(folder):
    for person in range(4):
        lines = []
        for number, (up, right) in enumerate(LOOKS):
            save(folder / f"p{person:02d}/day01/{number:04d}.jpg", looking(up, right, person))
            x, y = 500 * np.tan(np.radians([right, -up]))
            lines.append(mpii_line(f"day01/{number:04d}.jpg", (0, 0, 500), (x, y, 0)))
        (folder / f"p{person:02d}/p{person:02d}.txt").write_text("".join(lines))


def make_dgw(folder, audio):
    random = np.random.default_rng(0)
    for person, split in enumerate(["train"] * 3 + ["val"] * 2):
        for zone in (1, 5, 9):
            for frame in (23, 24):
                picture = (
                    folder / split / str(zone) / f"Sub{person}_vid_1_frame{frame}{('.png', '_face.PNG')[person % 2]}"
                )
                save(picture, looking(0, 0, person))  # nothing but the sound tells the zone
                if audio:
                    wavfile.write(picture.with_suffix(".wav"), 16_000, cue([0, (zone - 5) / 8, 0], random))
    save(folder / "test/Sub9_vid_1_frame1.png", looking(0, 0))
