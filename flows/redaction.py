"""Makes text safe for a terminal, a log file or Prefect: no secrets and no escape codes. Cheap to import.

The pipeline keeps secrets out of its own messages. This is a second guard, for whatever a library may quote.
"""

import re
from urllib.parse import unquote

_PASSWORD = re.compile(r"(?:^|://)[^/@\s:]*:([^/\s]+)@")
_QUERY_VALUE = re.compile(r"[?&][^=&]*=([^&]+)")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_MIN_SECRET_LETTERS = 6  # hiding a shorter one would hide ordinary words too

_secrets: set[str] = set()


def hide(secret: str) -> None:
    """Hide this text from now on, and the credentials in it if it is a URL."""
    _remember(secret)
    hide_credentials(secret)
    if re.search(r"://[^/]+/.+/", start := secret.partition("{id}")[0]):  # a folder's name may be a token
        _remember(start)


def hide_credentials(url: str) -> None:
    """Hide a URL's password and its query's values from now on."""
    for part in (*_PASSWORD.findall(url), *_QUERY_VALUE.findall(url)):
        _remember(part)


def redact(text: str) -> str:
    """Return the text without the secrets given to `hide`, and without any URL's user and password."""
    for secret in sorted(_secrets.copy(), key=len, reverse=True):
        text = text.replace(secret, "***")
    return re.sub(r"(?<=:/)(/?)[^/@\s:]*:[^/\s]+@", r"\1", text)  # a Path has only one of the two slashes


def escape(text: str) -> str:
    r"""Return the text with control characters, such as a file name may hold, spelt out as in `\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def sanitize(text: str) -> str:
    """Return the text both redacted and escaped."""
    return escape(redact(text))


def _remember(secret: str) -> None:
    _secrets.update(form for form in (secret, unquote(secret)) if len(form) >= _MIN_SECRET_LETTERS)
