"""The rows of the table, and how they are printed."""

from dataclasses import dataclass

from benchmarks.speed.timing import Cost

HEADER = (
    "| Row | Job | Seconds | Peak memory | Floor, in seconds | Job / floor | Peer, in seconds | Job / peer |\n"
    "|---|---|--:|--:|--:|--:|--:|--:|"
)

Comparison = tuple[str, float]  # what was done, and its seconds


@dataclass(frozen=True)
class Row:
    """A job, the work that it cannot do without, and perhaps another way to do much the same."""

    job: str
    cost: Cost
    floor: Comparison
    peer: Comparison | None = None

    def line(self, name: str) -> str:
        cells = [name, self.job, _number(self.cost.seconds), f"{self.cost.peak_bytes / 1e9:.2f} GB"]
        for other in (self.floor, self.peer):
            cells += (
                [f"{other[0]}: {_number(other[1])}", f"{_number(self.cost.seconds / other[1])} ×"]
                if other
                else [""] * 2
            )
        return f"| {' | '.join(cells)} |"


def failed_line(name: str, error: Exception) -> str:
    """Return the row of a job that failed, with the last line of its error."""
    reason = (str(error).strip() or type(error).__name__).splitlines()[-1].replace("|", "/")
    return f"| {name} | failed: {reason[:200]} |{' |' * 6}"


def _number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 3 else 2 if value >= 0.1 else 3}f}"
