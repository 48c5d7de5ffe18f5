"""What reaches the terminal and the log file."""

import logging
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from avgaze.flows.cli import app
from avgaze.flows.cli.logs import log_to_corpus, log_to_terminal
from avgaze.flows.redaction import redact
from avgaze.flows.settings import load_settings
from avgaze.pipeline.corpus.layout import MARKER
from tests.corpora import avgaze


@pytest.mark.parametrize("command", [[], ["build"], ["relabel"], ["train"]])
def test_help_shows_no_python(command):
    shown = CliRunner().invoke(app.app, [*command, "--help"]).output
    assert "--verbose" in shown and "<bool>" not in shown and "True" not in shown


def test_version_imports_no_prefect():
    done = avgaze("--version", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.stdout.startswith("avgaze 0.") and " typer\n" in done.stderr and " prefect\n" not in done.stderr


@pytest.mark.parametrize("args", [["status", "\x1b]0;a\x07\x9b2J"], ["status", "c", "\x1b]0;a\x07\x9b2J"]])
def test_escape_codes_in_a_name_are_spelt_out(args):
    errors = avgaze(*args, check=False).stderr
    assert r"\x1b]0;a\x07\x9b2J" in errors and "\x1b]" not in errors


def test_every_part_of_a_secret_is_hidden():
    template, options = "https://me:pass%40word@host/f0lder/{id}.mp4?key=qu3ry-key", "--password=0pti0n-a -u 0pti0n-b"
    load_settings(None, {"url_template": template, "yt_dlp_options": options})
    quoted = f"{template.format(id='video')} pass@word qu3ry-key 0pti0n-a 0pti0n-b s3://other:unkn0wn@bucket"
    assert redact(quoted) == "***video.mp4?key=*** *** *** *** *** s3://bucket"


@pytest.mark.parametrize("verbose", [False, True])
def test_the_log_file_waits_for_a_corpus_and_keeps_tracebacks(tmp_path, capsys, verbose):
    log = logging.getLogger("avgaze.pipeline.somewhere")
    with log_to_terminal(verbose), log_to_corpus(tmp_path, "build"):
        log.info("early")
        assert not list(tmp_path.iterdir())
        (tmp_path / MARKER).touch()
        try:
            raise ValueError("http://me:s3cr3t@host")
        except ValueError:
            log.debug("A worker failed.", exc_info=True)
    [file], errors = tmp_path.glob("work/logs/*.log"), capsys.readouterr().err
    assert "early" in file.read_text() and "ValueError: http://host" in file.read_text()
    assert "early" in errors and str(file) in errors and ("ValueError" in errors) == verbose


def run_main(*lines):
    script = "\n".join(["import signal, sys", "from avgaze.flows.cli import main", *lines, "main.main()"])
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)


def test_windows_is_refused_before_anything_is_imported():
    done = run_main("sys.platform = 'win32'", "sys.modules['typer'] = None")
    assert done.returncode == 1 and "does not run on Windows" in done.stderr and "Traceback" not in done.stderr


def test_a_ctrl_c_that_pydantic_wraps_ends_quietly():
    done = run_main(
        "signal.signal(signal.SIGINT, signal.default_int_handler)",
        "from avgaze.flows.cli import app",
        "def wrapped():",
        "    try: signal.raise_signal(signal.SIGINT)",
        "    except KeyboardInterrupt: raise RuntimeError('Error building a validator')",
        "app.main = wrapped",
    )
    assert (done.returncode, done.stderr) == (130, "")
