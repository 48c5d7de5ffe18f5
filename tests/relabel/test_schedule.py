import contextlib
import time

import httpx
import psutil
from filelock import FileLock

from avgaze.pipeline.relabel.run import relabel_corpus
from tests.corpora import AVGAZE, avgaze
from tests.flows.server import ended, running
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

    with running(command, log) as server:
        with FileLock(corpus / "work/scheduled-run-lock"):
            wait_for("Skipped: an earlier run is still at work")
        [private] = [child for child in server.children() if "avgaze.flows.scheduling_server" in child.cmdline()]
        [address] = {one.laddr for one in private.net_connections() if one.status == psutil.CONN_LISTEN}
        assert address.ip == "127.0.0.1"
        assert httpx.post(f"http://127.0.0.1:{address.port}/api/flows/filter", trust_env=False).status_code == 401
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
        server.terminate()
        assert server.wait(300) == 0 and ended(private)
    assert errors(corpus) == [] and "Traceback" not in log.read_text()


def test_a_run_that_is_killed_just_after_its_commit_leaves_training_to_the_next(corpus, monkeypatch):
    from avgaze.flows import schedule

    trained = []
    monkeypatch.setattr(schedule, "train_flow", lambda root, _: trained.append(manifest(root).current))
    monkeypatch.setattr(schedule, "relabel_and_report", relabel_corpus)
    schedule.scheduled_relabel.fn(corpus, train=True)
    assert trained == []
    with killed_at_each_step(corpus) as copies:
        schedule.scheduled_relabel.fn(corpus, None, {"max_pose_std": 0.2}, train=True)
    killed = next(copy for copy in copies if manifest(copy).current == "v0002")
    for root in (killed, killed, corpus):
        schedule.scheduled_relabel.fn(root, None, {"max_pose_std": 0.2}, train=True)
    assert trained == ["v0002", "v0002"]  # once in each


def test_a_wrong_time_zone_is_refused(built):
    done = avgaze("schedule", built, "--cron", "0 3 * * 0", "--timezone", "Berlin", check=False)
    assert done.returncode == 1 and "no such zone" in done.stderr
