"""All settings as one model, which flags and a TOML file fill."""

import difflib
import json
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, ValidationError

from avgaze.labelers.errors import UserError
from avgaze.pipeline.execution.ray.settings import ClusterSettings
from avgaze.pipeline.relabel.settings import RelabelSettings
from avgaze.trainer.settings import TrainSettings


class Settings(RelabelSettings, TrainSettings, ClusterSettings):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


def load_settings(file: Path | None, flags: Mapping[str, Any]) -> Settings:
    """The file's settings under the flags. Paths in the file count from its folder."""
    from_file: dict[str, Any] = {}
    if file:
        parsed = _validated(_read_toml(file), lambda name: f"{file}: {name}", strict=True)
        for name in parsed.model_fields_set:
            value = getattr(parsed, name)
            from_file[name] = file.parent / value.expanduser() if isinstance(value, Path) else value
    return _validated(from_file | dict(flags), lambda name: "--" + name.replace("_", "-"))


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(file.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{file} is not valid TOML: {error}") from None
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise UserError(f"{file} gives a setting twice, once with dashes and once with underscores.")
    return values


def _validated(values: dict[str, Any], spell: Callable[[str], str], strict: bool = False) -> Settings:
    try:
        if strict:  # or 50.000 would pass for 50; by way of JSON, where text may still stand for a path
            return Settings.model_validate_json(json.dumps(values, default=str), strict=True)
        return Settings.model_validate(values)
    except ValidationError as error:
        lines = []
        for fault in error.errors():
            name, problem = str(fault["loc"][0]) if fault["loc"] else "settings", fault["msg"]
            if fault["type"] == "extra_forbidden":
                near = difflib.get_close_matches(name.lower(), Settings.model_fields, 1)
                problem = "no such setting" + (f"; did you mean {near[0]}?" if near else "")
            lines.append(f"{spell(name)}: {problem}")
        raise UserError("\n".join(lines)) from None
