"""The terminal. File names and error texts print as they are, less any secret or escape code."""

from typing import Any

from rich.console import Console
from rich.text import Text

from avgaze.flows.redaction import sanitize


class _SafeConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(sanitize(text), **options)


out = _SafeConsole(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = _SafeConsole(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)
