"""The one kind of error that is shown to users."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)


class UserError(Exception):
    """An error that the user can fix. The command line prints its text, with no traceback."""


@contextmanager
def user_code(failure: str) -> Iterator[None]:
    """Turn whatever a user's own code raises into a UserError that begins with `failure` and says where it arose."""
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        logger.debug(failure, exc_info=True)
        last = traceback.extract_tb(error.__traceback__)[-1]
        place = "" if isinstance(error, SyntaxError) else f" ({last.filename}, line {last.lineno})"
        raise UserError(f"{failure}: {type(error).__name__}: {error}{place}") from error
