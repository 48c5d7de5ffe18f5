"""What every command shares: -v, help with no type beside a switch, and usage errors that are safe to print."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from avgaze.flows.cli.logs import log_to_terminal
from avgaze.flows.redaction import sanitize

Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Also print debug messages and workers' tracebacks.")]


class Command(TyperCommand):
    """One of avgaze's commands."""

    def get_params(self, ctx: Any) -> list[Any]:
        """Return the command's parameters."""
        return _without_bool(super().get_params(ctx))


class Group(TyperGroup):
    """The `avgaze` command itself."""

    def get_params(self, ctx: Any) -> list[Any]:
        """Return the command's parameters."""
        return _without_bool(super().get_params(ctx))

    def invoke(self, ctx: Any) -> Any:
        """Run the subcommand. A usage error quotes arguments, which may be a secret or a hostile file name."""
        try:
            return super().invoke(ctx)
        except Exception as error:
            if isinstance(message := vars(error).get("message"), str):
                vars(error)["message"] = sanitize(message)
            raise


def takes_verbose(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command -v, which may also stand before its name, and print its log on the terminal."""

    @functools.wraps(command)
    def run(verbose: bool, context: typer.Context, **arguments: Any) -> None:
        with log_to_terminal(verbose or context.find_root().params["verbose"]):
            command(**arguments, **({"context": context} if "context" in own else {}))

    own, keyword = inspect.signature(command).parameters, inspect.Parameter.KEYWORD_ONLY
    parameters = [
        *(parameter for parameter in own.values() if parameter.name != "context"),
        inspect.Parameter("context", keyword, annotation=typer.Context),
        inspect.Parameter("verbose", keyword, default=False, annotation=Verbose),
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _without_bool(parameters: list[Any]) -> list[Any]:
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters
