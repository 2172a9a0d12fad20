"""Turns figures into the tables and the chart of docs/performance.md."""

import math
from dataclasses import dataclass
from html import escape

from meter import Figures


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f}"


@dataclass
class Comparison:
    work: str
    ours: Figures
    peer_name: str
    peer: Figures
    result: str
    target: str
    met: bool

    @classmethod
    def of_time(cls, work: str, ours: Figures, peer_name: str, peer: Figures, most: float | None) -> "Comparison":
        ratio = ours.median / peer.median
        target = f"at most {most}" if most else ""
        return cls(work, ours, peer_name, peer, f"{ratio:.2g} of its time", target, not most or ratio <= most)

    def __str__(self) -> str:
        sides = (self.ours, self.peer)
        times = zip(*((side.median, side.p99, side.cpu_each) for side in sides), strict=True)
        pairs = [" / ".join(map(milliseconds, pair)) for pair in times]
        memory = " / ".join(f"{side.mib:.0f}" for side in sides)
        target = self.target + ("" if self.met else ": **missed**")
        return f"| {' | '.join([self.work, self.peer_name, *pairs, memory, self.result, target])} |"


@dataclass
class Finding:
    work: str
    result: str
    met: bool = True

    def __str__(self) -> str:
        return f"| {self.work} | {self.result}{'' if self.met else ': **missed**'} |"


Row = Comparison | Finding


def tables(rows: list[Row]) -> str:
    lines = ["| Work | Beside | Median, ms | 99th, ms | CPU, ms | MiB | Result | Target |", "|---" * 8 + "|"]
    lines += [str(row) for row in rows if isinstance(row, Comparison)]
    lines += ["", "| Strain | Cost |", "|---|---|"]
    return "\n".join(lines + [str(row) for row in rows if isinstance(row, Finding)])


def chart(rows: list[Row]) -> str:
    """Pairs of bars, on a scale of five powers of ten from 0.01 ms."""
    compared = [row for row in rows if isinstance(row, Comparison)]
    left, step, height = 410, 100, 44 * len(compared) + 40
    shapes = ['<rect width="100%" height="100%" fill="white"/>']
    for power in range(6):
        x = left + step * power
        shapes.append(f'<path d="M{x} 5V{height - 28}" stroke="#ddd"/>')
        shapes.append(f'<text x="{x}" y="{height - 12}" text-anchor="middle">{10.0 ** (power - 2):g} ms</text>')
    for index, row in enumerate(compared):
        top = 44 * index + 10
        shapes.append(f'<text x="{left - 10}" y="{top + 20}" text-anchor="end">{escape(row.work)}</text>')
        bars = [(top, row.ours, "Strongroom", "#1f6feb"), (top + 17, row.peer, row.peer_name, "#999")]
        for y, figures, name, colour in bars:
            width = round(step * (math.log10(figures.median) + 5))
            shapes.append(f'<rect x="{left}" y="{y}" width="{width}" height="15" fill="{colour}"/>')
            label = escape(f"{milliseconds(figures.median)} {name}")
            shapes.append(f'<text x="{left + width + 5}" y="{y + 12}">{label}</text>')
    size = f'viewBox="0 0 1100 {height}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>\n"]).replace("`", "")
