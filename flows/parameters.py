"""What Prefect is told of a flow's parameters: no secret, and not every one of a great many inputs."""

import os
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import SecretStr
from upath import UPath

from avgaze.flows.redaction import sanitize
from avgaze.flows.settings import ENV_PREFIX, SECRETS, FlowConfig, Settings, no_such_setting
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.snapshot import without_secrets

_HOLD_SETTINGS = ("settings", "flags")
_INPUTS_RECORDED = 100  # Prefect refuses parameters of over 512 KiB


def for_a_call(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters of a run in this process, with each secret wrapped so that no message can quote it."""
    prepared = dict(parameters)
    for name, settings in _settings_among(parameters).items():
        wrapped = {key: _as_secret(settings[key]) for key in SECRETS if _is_bare(settings.get(key))}
        prepared[name] = parameters[name] if isinstance(parameters[name], FlowConfig) else settings | wrapped
    if isinstance(inputs := prepared.get("inputs"), str | os.PathLike | UPath):
        prepared["inputs"] = [_as_input(inputs)]
    elif isinstance(inputs, Iterable):
        prepared["inputs"] = list(map(_as_input, inputs))  # Prefect would use up a generator, and leave the run none
    return prepared


def for_a_deployment(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters that a deployment stores. Raises UserError if a secret is among them."""
    found = _settings_among(parameters)
    for secret in (key for settings in found.values() for key in SECRETS if settings.get(key)):
        raise UserError(
            f"{secret} is a secret, and Prefect would store it. Where the flow runs, set {ENV_PREFIX}{secret.upper()}, "
            "or put it in a settings file and name that as `config`."
        )
    inputs = parameters.get("inputs")
    for url in map(str, inputs if isinstance(inputs, list | tuple) else ()):
        if (shown := without_secrets(url, url)) != url:
            raise UserError(f"The input {shown} has a password or a query, and Prefect would store it. Leave it out.")
    return dict(parameters) | found


def for_the_record(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return what Prefect shows as the parameters of a run in this process."""
    shown = dict(parameters)
    for name, settings in _settings_among(parameters).items():
        shown[name] = {key: _shown(value) for key, value in settings.items() if key not in SECRETS}
    if isinstance(inputs := shown.get("inputs"), list | tuple):
        more = len(inputs) - _INPUTS_RECORDED
        shown["inputs"] = [*map(_shown, inputs[:_INPUTS_RECORDED]), *([f"and {more:,} more"] if more > 0 else [])]
    return {name: _shown(value) for name, value in shown.items()}


def _settings_among(parameters: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each parameter that holds settings, as a dict. An unknown name is refused, as it may be a misspelt secret."""
    found: dict[str, dict[str, Any]] = {}
    for name in _HOLD_SETTINGS:
        if isinstance(given := parameters.get(name), FlowConfig | Settings):
            found[name] = {key: getattr(given, key) for key in given.model_fields_set}
        elif isinstance(given, Mapping):
            found[name] = {str(key).replace("-", "_"): value for key, value in given.items()}
    known = [*Settings.model_fields, *FlowConfig.model_fields]
    for unknown in (key for settings in found.values() for key in settings if key not in known):
        raise UserError(f"{unknown}: {no_such_setting(unknown, known)}")
    return found


def _as_input(given: object) -> object:
    """Turn a UPath into its URL. Its options would be lost, and the build would then ask another store."""
    if not isinstance(given, UPath):
        return given
    if given.storage_options != UPath(str(given)).storage_options:
        raise UserError("An input has storage options. Give its URL, and set those in the environment.")
    return str(given)


def _as_secret(value: object) -> SecretStr:
    """Wrap a secret. yt-dlp's options may come as a list of words."""
    return SecretStr(shlex.join(map(str, value)) if isinstance(value, list | tuple) else str(value))


def _is_bare(secret: object) -> bool:
    return secret is not None and not isinstance(secret, SecretStr)


def _shown(value: Any) -> Any:
    return sanitize(without_secrets(str(value), str(value))) if isinstance(value, str | os.PathLike) else value
