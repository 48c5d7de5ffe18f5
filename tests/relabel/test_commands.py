import json
import os
import subprocess
import time

import PIL.Image
import pytest

from tests.corpora import AVGAZE, avgaze, rows
from tests.relabel.stand_ins import errors, flip_gaze, manifest


def test_a_killed_relabel_is_resumed_by_the_same_command(corpus, built):
    command = ["relabel", corpus, "--force", "--workers", "1"]
    with subprocess.Popen([AVGAZE, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(corpus.glob("work/relabel/*/*.arrow")):
            time.sleep(0.005)
        process.kill()
    assert rows(corpus) == rows(built)
    assert "is now current" in avgaze(*command).stdout
    assert rows(corpus) == rows(built) and errors(corpus) == []
    assert (corpus / "reports" / f"{manifest(corpus).current}.html").exists()
    idle = avgaze("relabel", corpus, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "Nothing has changed" in idle.stdout and " typer\n" in idle.stderr and " prefect\n" not in idle.stderr


def test_a_version_that_is_held_back_fails_the_command(corpus):
    done = avgaze("relabel", corpus, "--max-pose-std", 1e-6, check=False)
    assert done.returncode == 1 and "100% of the chunks were set aside" in done.stderr
    listed = json.loads(avgaze("versions", corpus, "--json").stdout)
    assert [(one["current"], bool(one["held_back"])) for one in listed] == [(True, False), (False, True)]


def test_diff_gives_figures_and_pictures(corpus, teachers):
    assert "only v0001" in avgaze("diff", corpus, check=False).stderr
    teachers.revise("gaze", flip_gaze)
    teachers.relabel(corpus)
    assert "Gaze yaw is reversed" in avgaze("diff", corpus).stdout
    facts = json.loads(avgaze("diff", corpus, "v0002", "v0001", "--json").stdout)
    assert facts["head"]["p95_deg"] == 0 and facts["gaze"]["median_deg"] > 5
    assert facts["changes"] == ["the code of iris"] and PIL.Image.open(facts["pictures"]).width > 512


def test_versions_switches_and_asks_before_it_prunes_under_a_trainer(corpus, teachers):
    for limit in (0.2, 0.3):
        teachers.relabel(corpus, max_pose_std=limit)
    (corpus.with_name("corpus-runs") / "v0002-static-0").mkdir(parents=True)
    assert "Training has not finished" in avgaze("versions", corpus, "--prune", "v0002", input="", check=False).stderr
    assert len(manifest(corpus).versions) == 3
    done = avgaze("versions", corpus, "--use", "v0001", "--keep", 1, "--yes")
    assert "v0001 stays: it is current" in done.stderr and done.stdout.startswith("* v0001")
    assert list(manifest(corpus).versions) == ["v0001", "v0003"]


@pytest.mark.parametrize(("answer", "deleted"), [("", False), ("n\n", False), ("y\n", True)])
def test_forget_says_what_it_will_delete_and_asks(corpus, built, answer, deleted):
    done = avgaze("forget", corpus, "grace.mp4", input=answer, check=False)
    assert f"{sum(row['source'] == 'grace.mp4' for row in rows(built))} chunks of v0001" in done.stdout
    assert (done.returncode == 0) == (rows(corpus) != rows(built)) == deleted
    assert ("published copies" in done.stdout and "checkpoints" in done.stdout) == deleted
