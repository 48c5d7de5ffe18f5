import contextlib
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
from filelock import FileLock

from tests.corpora import AVGAZE, avgaze
from tests.relabel.stand_ins import errors, killed_at_each_step, manifest

EVERY_FIVE_SECONDS = "* * * * * */5"


def test_runs_fire_reread_their_settings_and_go_on_after_a_kill(corpus, tmp_path):
    config, log = tmp_path / "settings.toml", tmp_path / "log"
    config.write_text("max-pose-std = 1e-6")
    command = [AVGAZE, "schedule", corpus, "--cron", EVERY_FIVE_SECONDS, "--timezone", "Asia/Tokyo", "--config", config]

    def wait_for(text, count=1):
        deadline = time.monotonic() + 600
        while log.read_text().count(text) < count:
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)

    with log.open("w") as file:
        server = psutil.Popen(command, stdout=file, stderr=subprocess.STDOUT)
    try:
        with FileLock(corpus / "work/scheduled-run-lock"):
            wait_for("Skipped: an earlier run is still at work")
        addresses = {one.laddr.ip for one in server.net_connections() if one.status == psutil.CONN_LISTEN}
        assert addresses == {"127.0.0.1"}
        assert "Another `avgaze schedule`" in avgaze(*command[1:], check=False).stderr

        wait_for("failed: The drift gate holds v0002 back")
        config.write_text("max-pose-std = 0.2")
        wait_for("to 0.2.")
        for process in server.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                if "spawn_main" in " ".join(process.cmdline()):
                    process.kill()
        wait_for(" starts.", log.read_text().count(" starts.") + 1)
        if manifest(corpus).current != "v0003":  # or the kill came after its commit
            wait_for("v0003 is now current")
        assert errors(corpus) == [] and "Traceback" not in log.read_text()
    finally:
        for process in [server, *server.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        server.wait()


def test_a_run_that_is_killed_just_after_its_commit_leaves_training_to_the_next(corpus, monkeypatch):
    from avgaze.flows import schedule

    trained = []
    trainer = SimpleNamespace(train_as_subflow=lambda root, _: trained.append(manifest(root).current))
    monkeypatch.setitem(sys.modules, "avgaze.flows.train", trainer)
    monkeypatch.setattr(schedule, "finish_in_flow", lambda job, _: job.finish())
    schedule._run(corpus, None, {}, train=True)
    assert trained == []
    with killed_at_each_step(corpus) as copies:
        schedule._run(corpus, None, {"max_pose_std": 0.2}, train=True)
    killed = next(copy for copy in copies if manifest(copy).current == "v0002")
    for root in (killed, killed, corpus):
        schedule._run(root, None, {"max_pose_std": 0.2}, train=True)
    assert trained == ["v0002", "v0002"]  # once in each


def test_a_wrong_time_zone_is_refused(built):
    done = avgaze("schedule", built, "--cron", "0 3 * * 0", "--timezone", "Berlin", check=False)
    assert done.returncode == 1 and "no such zone" in done.stderr
