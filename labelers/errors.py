"""The one kind of error that is shown to users."""


class UserError(Exception):
    """A fault that the user can mend. The command line prints its text, with no traceback."""
