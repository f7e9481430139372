"""Prefect's states for the library's errors."""

from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from functools import wraps
from typing import Any

from prefect.futures import PrefectFuture
from prefect.states import Cancelled, Failed, State

from updatenet.support.errors import UpdateNetError


def fail_on_bad_input[**P](function: Callable[P, Any]) -> Callable[P, Any]:
    """End a task or flow with a state, for which Prefect logs no traceback."""

    @wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> Any:
        try:
            return function(*args, **kwargs)
        except UpdateNetError as error:
            return Failed(message=str(error), data=error)
        except CancelledError:
            return Cancelled()

    return call_function


def is_transient(_task: Any, _task_run: Any, state: State[Any]) -> bool:
    """The condition for a retry: any failure but bad input."""
    return not isinstance(state.data, UpdateNetError)


def wait_for_tasks(futures: Iterable[PrefectFuture[Any]]) -> None:
    """Wait until no task can proceed, and then raise the error of the first that failed."""
    futures = list(futures)
    for future in futures:
        future.wait()
    for future in futures:
        if future.state.is_final():  # a task downstream of a failure stays pending
            future.result()
