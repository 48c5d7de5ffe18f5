"""The flows' typed settings, and how they are merged with the environment and a TOML file. Cheap to import."""

import difflib
import json
import shlex
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError
from pydantic.json_schema import SkipJsonSchema

from avgaze.flows.redaction import hide
from avgaze.labelers.errors import UserError
from avgaze.pipeline.settings import (
    BuildJobSettings,
    BuildSettings,
    ClusterSettings,
    DownloadSettings,
    GateSettings,
    LabelerSettings,
    LabellingSettings,
    RelabelSettings,
    VersionSettings,
)
from avgaze.trainer.settings import TrainSettings

ENV_PREFIX = "AVGAZE_"
SECRETS = ("url_template", "proxy", "yt_dlp_options")

_STRICT = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, title=None)


class Settings(RelabelSettings, BuildJobSettings, TrainSettings, ClusterSettings):
    """Every setting of every command, so that one file can serve them all."""

    model_config = _STRICT


class FlowConfig(BaseModel):
    """The settings that a caller gives a flow. What is left out comes from the environment, then from the file."""

    model_config = _STRICT

    config: Path | None = Field(None, description="A TOML file of settings, on the machine that runs the flow.")

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Return those of the settings that were given and that this flow takes."""
        return cls(**{name: getattr(settings, name) for name in settings.model_fields_set & cls.model_fields.keys()})


class BuildConfig(BuildSettings, LabelerSettings, LabellingSettings, DownloadSettings, ClusterSettings, FlowConfig):
    """The settings of a build, named as the flags of `avgaze build` are."""

    model_config = _STRICT

    # Secrets are in no form, schema or dump, so they stay in the process that gave them.
    url_template: SkipJsonSchema[SecretStr | None] = Field(None, exclude=True)
    proxy: SkipJsonSchema[SecretStr | None] = Field(None, exclude=True)
    yt_dlp_options: SkipJsonSchema[SecretStr | None] = Field(None, exclude=True)


class RelabelConfig(LabelerSettings, LabellingSettings, VersionSettings, GateSettings, ClusterSettings, FlowConfig):
    """The settings of a relabel, named as the flags of `avgaze relabel` are."""

    model_config = _STRICT

    stall_seconds: float = Settings.model_fields["stall_seconds"]  # type: ignore[assignment]


class TrainConfig(TrainSettings, FlowConfig):
    """The settings of a training run, named as the flags of `avgaze train` are."""

    model_config = _STRICT

    device: str = Settings.model_fields["device"]  # type: ignore[assignment]


def load_settings(file: Path | None, given: Mapping[str, Any]) -> Settings:
    """Merge the given settings over the AVGAZE_* variables, and those over the file's.

    Paths in the file count from its folder. Secrets among the result are hidden from every later message.
    """
    from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError  # which --help need not wait for

    class Environment(BaseSettings, Settings):  # type: ignore[misc]
        pass

    try:
        from_environment = EnvSettingsSource(Environment, env_prefix=ENV_PREFIX, env_ignore_empty=True)()
    except SettingsError as error:  # only lists are parsed
        name, example = ("LOGGER", '["csv"]') if '"logger"' in str(error) else ("RETRY", '["hung", "crashed"]')
        raise UserError(f"{ENV_PREFIX}{name} must be a JSON list, such as {example}.") from None

    def origin(name: str) -> str:
        is_variable = name in from_environment and name not in given
        return ENV_PREFIX + name.upper() if is_variable else "--" + name.replace("_", "-")

    settings = _validated((_read_file(file) if file else {}) | from_environment | dict(given), origin)
    for address in filter(None, (settings.url_template, settings.proxy)):
        hide(address.get_secret_value())
    for word in shlex.split(settings.yt_dlp_options.get_secret_value()) if settings.yt_dlp_options else ():
        hide(word.partition("=")[2] if word.startswith("-") else word)
    return settings


def no_such_setting(name: str, known: Iterable[str]) -> str:
    """Return the words for a name that is no setting, with the nearest one that is."""
    near = difflib.get_close_matches(name.lower(), list(known), 1)
    return "no such setting" + (f"; did you mean {near[0]}?" if near else "")


def _read_file(file: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise UserError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{file} is not valid TOML: {error}") from None
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise UserError(f"{file} gives a setting twice, once with dashes and once with underscores.")
    parsed = _validated(values, lambda name: f"{file}: {name}", strict=True)
    values = {name: getattr(parsed, name) for name in values}
    return values | {name: file.parent / path.expanduser() for name, path in values.items() if isinstance(path, Path)}


def _validated(values: dict[str, Any], origin: Callable[[str], str], strict: bool = False) -> Settings:
    try:
        if strict:  # or 50.000 would pass for 50; by way of JSON, where text may still stand for a path
            return Settings.model_validate_json(json.dumps(values, default=str), strict=True)
        return Settings.model_validate(values)
    except ValidationError as invalid:
        lines = []
        for error in invalid.errors():
            name, problem = str(error["loc"][0]) if error["loc"] else "settings", error["msg"]
            if error["type"] == "extra_forbidden":
                problem = no_such_setting(name, Settings.model_fields)
            lines.append(f"{origin(name)}: {problem.removeprefix('Value error, ')}")
        raise UserError("\n".join(lines)) from None
