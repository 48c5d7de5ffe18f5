"""What docs/docker.md promises of the compose file and the images, read from their text."""

import os
import re
import tomllib
from pathlib import Path

import pytest
import typer.main
import yaml
from prefect.settings import Settings as PrefectSettings

from avgaze.flows import NO_TELEMETRY
from avgaze.flows.cli import app
from avgaze.flows.settings import load_settings

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()
COMPOSE = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())
SERVICES = COMPOSE["services"]
STAGES = dict(re.findall(r"^FROM \S+ AS (\w+)$(.*?)(?=^FROM |\Z)", DOCKERFILE, re.M | re.S))


def test_only_the_prefect_server_is_published_and_only_on_loopback():
    published = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert list(published) == ["prefect"]
    assert all(port.startswith("127.0.0.1:") for port in published["prefect"])
    assert not any("network_mode" in service for service in SERVICES.values())
    assert all(COMPOSE["networks"][name]["internal"] for name in SERVICES["database"]["networks"])


def test_every_password_must_be_given_and_both_sides_share_it():
    database, server, client = (SERVICES[name]["environment"] for name in ("database", "prefect", "relabeller"))
    assert re.fullmatch(r"\$\{\w+:\?.*\}", database["POSTGRES_PASSWORD"])
    assert re.fullmatch(r"\w+:\$\{\w+:\?.*\}", server["PREFECT_SERVER_API_AUTH_STRING"])
    assert server["PREFECT_SERVER_DATABASE_PASSWORD"] == database["POSTGRES_PASSWORD"]
    assert client["PREFECT_API_AUTH_STRING"] == server["PREFECT_SERVER_API_AUTH_STRING"]


def test_prefect_reads_the_servers_settings(monkeypatch):
    """It ignores a misspelt one, which would leave authentication off."""
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        monkeypatch.delenv(name)
    for name, value in SERVICES["prefect"]["environment"].items():
        monkeypatch.setenv(name, re.sub(r"\$\{.*\}", "p@ss", value))
    server = PrefectSettings().server
    assert server.api.auth_string.get_secret_value() == "avgaze:p@ss"
    assert (
        server.database.connection_url.get_secret_value() == "postgresql+asyncpg://prefect:p%40ss@database:5432/prefect"
    )


def test_the_relabellers_command_is_one_that_avgaze_takes(tmp_path):
    name, *words = (re.sub(r"\$\{\w+:-(.*)\}", r"\1", word) for word in SERVICES["relabeller"]["command"])
    given = typer.main.get_command(app.app).commands[name].make_context(name, words).params
    assert (given["cron"], given["timezone"]) == ("0 3 * * 0", "UTC")
    examples = re.findall(
        r"^# ([\w-]+ = .*)", (ROOT / "docker/settings" / Path(given["config"]).name).read_text(), re.M
    )
    (config := tmp_path / "relabel.toml").write_text("\n".join(examples))
    assert load_settings(config, {}).labelers == "paper"


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_an_image_has_its_weights_no_telemetry_and_no_root(target):
    steps = STAGES["base"] + STAGES[target]
    assert re.findall(r"^USER (\S+)", steps, re.M)[-1] == "1000"
    assert "avgaze weights --fetch" in steps
    assert all(f" {name}={value}" in steps for name, value in NO_TELEMETRY.items())
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(",".join(re.findall(r"source\[(.*?)\]", steps)).split(",")) <= set(extras)


def test_the_build_context_holds_every_package_and_no_secret():
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"].values()
    assert rules[0] == "*" and "!docker" not in rules
    assert {f"!{package}" for package in packages} <= set(rules)
