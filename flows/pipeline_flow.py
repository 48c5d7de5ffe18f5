"""The kind of Prefect flow that `build`, `relabel` and `train` are, and what every run of one does."""

import functools
import inspect
import signal
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import httpx
from prefect import Flow, State
from prefect.context import FlowRunContext
from prefect.exceptions import Abort, ParameterTypeError
from prefect.states import Cancelled as CancelledState
from prefect.types.entrypoint import EntrypointType

from avgaze.flows import parameters
from avgaze.flows.cancellation import Cancellation
from avgaze.flows.outage import few_retries, server_is_away, wait_for_server
from avgaze.flows.redaction import redact
from avgaze.flows.settings import FlowConfig, Settings, load_settings
from avgaze.flows.signals import pass_on
from avgaze.flows.tasks import PrefectTasks, failed, logging_to_run
from avgaze.labelers.errors import UserError
from avgaze.pipeline.execution.monitor import Cancelled, Monitor

R = TypeVar("R")


@dataclass
class _Call:
    monitor: Monitor
    signal: int | None = None  # the one that stopped the run
    until_return: ExitStack = field(default_factory=ExitStack)  # outlasts the flow's function


_call: ContextVar[_Call] = ContextVar("call")


class PipelineFlow(Flow[..., R]):
    """A Prefect flow that keeps secrets out of its stored parameters, and is deployed by its module's name."""

    def __call__(self, *args: Any, **kwargs: Any) -> R:  # type: ignore[override]
        """Run the flow. Takes Prefect's `return_state` and `wait_for` too."""
        return self.run_monitored(Monitor(), args, kwargs)

    def run_monitored(self, monitor: Monitor, args: Any, kwargs: dict[str, Any], record: bool = True) -> R:
        """Run the flow, with its progress in `monitor`. Without `record`, no Prefect server is used or needed."""
        options = {name: kwargs.pop(name) for name in ("return_state", "wait_for") if name in kwargs}
        given = parameters.for_a_call(inspect.signature(self.fn).bind(*args, **kwargs).arguments)
        token = _call.set(call := _Call(monitor))
        try:
            with call.until_return:
                result: Any = super().__call__(**given, **options) if record else self.fn(**given)
        except ParameterTypeError as error:
            raise UserError(redact(str(error))) from None
        except httpx.HTTPError as error:  # its text quotes the server's URL
            raise UserError(
                f"The Prefect server could not be reached ({type(error).__name__}), so it may not have this run's "
                "final state. Finished work is kept: run the same again to go on."
            ) from None
        finally:
            _call.reset(token)
            if call.signal:  # now that the run has its final state, the rest of the program must stop too
                pass_on(call.signal)
        return result

    def serialize_parameters(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters as Prefect stores them for a run."""
        return super().serialize_parameters(parameters.for_the_record(values))

    def to_deployment(self, *args: Any, **options: Any) -> Any:
        """Return a deployment of this flow. Raises UserError if its parameters hold a secret."""
        return super().to_deployment(*args, **_deployment_options(options))

    async def ato_deployment(self, *args: Any, **options: Any) -> Any:
        """Return a deployment of this flow, for `serve` and `deploy`. See `to_deployment`."""
        return await super().ato_deployment(*args, **_deployment_options(options))

    def with_options(self, **options: Any) -> Self:
        """Return a copy of this flow with other options, such as retries or hooks."""
        changed: Any = super().with_options(**options)
        changed.__class__ = type(self)  # Prefect makes a plain Flow, which would store secrets
        return changed


def pipeline_flow(interrupt: bool = False, **options: Any) -> Callable[[Callable[..., R]], PipelineFlow[R]]:
    """Make a function a flow whose runs have a log, can be cancelled, and end in a true state with no traceback.

    Args:
        interrupt: Set it for work that does not look at `current_monitor().cancelled`.
        options: Those of `prefect.flow`.
    """

    def decorate(body: Callable[..., R]) -> PipelineFlow[R]:
        @functools.wraps(body)
        def run(*args: Any, **kwargs: Any) -> Any:
            return _run(functools.partial(body, *args, **kwargs), interrupt)

        return PipelineFlow(run, persist_result=False, **options)

    return decorate


def current_run() -> FlowRunContext | None:
    """Return the context of the PipelineFlow run that Prefect is recording, if there is one."""
    context = FlowRunContext.get()
    return context if context and isinstance(context.flow, PipelineFlow) else None


def current_monitor() -> Monitor:
    """Return the monitor that the running flow must give the pipeline."""
    return _call.get().monitor


def resolve_settings(given: FlowConfig | None) -> Settings:
    """Merge a flow's `settings` parameter with the environment and with the file that it names."""
    if given is None:
        return load_settings(None, {})
    values = {name: getattr(given, name) for name in given.model_fields_set - {"config"}}
    if (run := current_run()) and run.flow_run and run.flow_run.deployment_id:
        # The UI's form sends the default of every field that was left alone, which would hide the file's value.
        values = {name: value for name, value in values.items() if value != type(given).model_fields[name].default}
    return load_settings(given.config, values)


def _run(body: Callable[[], Any], interrupt: bool) -> Any:
    """Return the body's result. In a recorded run, return a state in place of raising, or Prefect logs a traceback."""
    run, call = current_run(), _call.get(None)
    is_deployed = call is None
    call = call or _Call(Monitor())
    cancellation = Cancellation(call.monitor.cancelled, run, interrupt)
    try:
        with ExitStack() as stack:
            if run and not is_deployed:
                stack.callback(_give_up_on_a_lost_server, call)
            stack.callback(_call.reset, _call.set(call))
            if run and run.flow_run:
                call.monitor.run_task = PrefectTasks(cancellation.server_away)
                stack.enter_context(logging_to_run(run.flow_run.id))
            stack.enter_context(cancellation)
            if run and not is_deployed:
                stack.callback(wait_for_server, cancellation.cancelled)
            result = body()
        if not cancellation.is_requested():
            return result
    except (Exception, KeyboardInterrupt, SystemExit) as error:  # Lightning turns Ctrl-C into SystemExit
        if not cancellation.is_requested():
            if not (run and isinstance(error, Exception)):
                raise
            return failed("The run", error, data=_without_secrets(error))
    call.signal = cancellation.signal
    if is_deployed and call.signal == signal.SIGTERM and not cancellation.is_cancelled_in_prefect():
        pass_on(call.signal)  # the machine is going away, and Prefect decides whether to schedule the run again
    cause = f" by {signal.Signals(call.signal).name}" if call.signal else ""
    stopped = Cancelled(f"The run was cancelled{cause}. Finished work is kept: run it again to go on.")
    if not run:
        raise stopped
    state: State[Any] = CancelledState(message=str(stopped))
    if is_deployed and run.flow_run:  # a worker logs a traceback for a Cancelled state that is returned
        run.flow_run.state = state
        run.client.set_flow_run_state(run.flow_run.id, state)
        raise Abort(str(stopped))
    return CancelledState(message=str(stopped), data=stopped)


def _give_up_on_a_lost_server(call: _Call) -> None:
    """Prefect would try for minutes to record how the run ended."""
    if server_is_away():
        call.until_return.enter_context(few_retries(0))


def _without_secrets(error: Exception) -> Exception:
    """The caller may be a flow too, and Prefect would then log the error with all its causes."""
    text = "".join(traceback.format_exception(error))
    if redact(text) == text:
        return error
    return UserError(redact(str(error))) if isinstance(error, UserError) else RuntimeError(redact(text))


def _deployment_options(options: dict[str, Any]) -> dict[str, Any]:
    # Prefect's default entrypoint is this file's path as seen from the current folder, which no worker shares.
    stored = parameters.for_a_deployment(options.get("parameters") or {})
    return options | {"parameters": stored, "entrypoint_type": EntrypointType.MODULE_PATH}
