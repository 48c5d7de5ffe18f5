"""Command-line options made from the settings model, so that each setting is declared once."""

import functools
import inspect
import typing
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo

from avgaze.flows.settings import load_settings

Command = Callable[..., None]


def takes_settings(*groups: type[BaseModel], without: Iterable[str] = ()) -> Callable[[Command], Command]:
    """Give a command `--config` and a flag for each field of the groups; it receives them as `settings`."""
    fields = {name: field for group in groups for name, field in group.model_fields.items() if name not in without}
    panels = {name: group.model_config.get("title") for group in groups for name in group.model_fields}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(config: Path | None, **arguments: Any) -> None:
            flags = {name: value for name in fields if (value := arguments.pop(name)) not in (None, [])}
            command(settings=load_settings(config, flags), **arguments)

        config = typer.Option(help="A TOML file of settings, named as these flags are. Flags win over it.")
        added = {"config": Annotated[Path | None, config]}
        added |= {name: _option(field, panels[name]) for name, field in fields.items()}
        keyword = inspect.Parameter.KEYWORD_ONLY
        own = [p for p in inspect.signature(command).parameters.values() if p.name != "settings"]
        parameters = own + [inspect.Parameter(n, keyword, default=None, annotation=a) for n, a in added.items()]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in parameters}
        return run

    return decorate


def _option(field: FieldInfo, panel: str | None) -> Any:
    kind: Any = field.annotation
    if type(None) in typing.get_args(kind):
        kind = typing.get_args(kind)[0]
    if kind is SecretStr:
        kind = str
    elif typing.get_origin(kind) is list:
        kind = list[str]
    text, default = field.description or "", field.default
    if default is True:
        text += " Default: on."
    elif default is not False and default not in (None, []):
        text += f" Default: {default:g}." if isinstance(default, float) else f" Default: {default}."
    return Annotated[kind | None, typer.Option(help=text, show_default=False, rich_help_panel=panel)]
