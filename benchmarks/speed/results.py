"""How much is measured, and what comes of it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Sizes:
    laps: int = 5
    lap_seconds: float = 0.4
    late_step: int = 5000
    download_bytes: int = 1_000_000_000
    full_runs: int = 80
    short_runs: int = 25_000
    streams: int = 2000
    full_steps: tuple[int, ...] = (110, 1000)  # The window holds 100; the memory of content fills later.
    parallel_calls: int = 50
    line_megabytes: int = 100


SMALLEST = Sizes(1, 0.02, 100, 20_000_000, 16, 160, 20, (110,), 3, 2)


@dataclass(frozen=True)
class Target:
    what: str
    value: float | None  # None if a peer that it needs is absent.
    limit: float
    unit: str
    at_least: bool = False

    @property
    def verdict(self) -> str:
        if self.value is None:
            return "not measured"
        return (
            "met" if (self.value >= self.limit if self.at_least else self.value <= self.limit) else "missed"
        )


@dataclass
class Row:
    title: str
    figures: dict[str, dict[str, float]] = field(default_factory=dict)  # By contender, then by column.
    targets: list[Target] = field(default_factory=list)
