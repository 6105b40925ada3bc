"""Line charts as inline SVG."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

_WIDTH, _HEIGHT = 440, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 18, 34, 44
_TICKS = 5


class Line(NamedTuple):
    """`style` is its class in the page's style sheet."""

    name: str
    style: str
    points: Sequence[tuple[float, float]]


class _Axis:
    """Spans the values, between round numbers."""

    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        low, high = min(values, default=0), max(values, default=1)
        rough = (high - low or abs(high) or 1) / _TICKS
        power = 10 ** math.floor(math.log10(rough))
        step = power * next(factor for factor in (1, 2, 5, 10, 20) if factor * power >= rough)
        first = math.floor(low / step)
        self.ticks: list[float] = [step * number for number in range(first, max(math.ceil(high / step), first + 1) + 1)]
        self._start, self._end = start, end

    def place(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self._start + share * (self._end - self._start), 1)


def chart(lines: Sequence[Line], across: str, up: str) -> str:
    finite = [line._replace(points=[each for each in line.points if math.isfinite(sum(each))]) for line in lines]
    label, parts = escape(f"{up} against {across}"), "".join(_parts(finite, across, up))
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">{parts}</svg>'


def _parts(lines: Sequence[Line], across: str, up: str) -> Iterator[str]:
    right, bottom = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM
    xs = _Axis([x for line in lines for x, _ in line.points], _LEFT, right)
    ys = _Axis([y for line in lines for _, y in line.points], bottom, _TOP)
    for tick in ys.ticks:
        yield f'<path class="grid" d="M{_LEFT} {ys.place(tick)}H{right}"/>'
        yield _text(f"{tick:.6g}", _LEFT - 6, ys.place(tick) + 4, "end")
    for tick in xs.ticks:
        yield _text(f"{tick:.6g}", xs.place(tick), bottom + 17)
    yield _text(across, (_LEFT + right) / 2, _HEIGHT - 6)
    yield f'<g transform="rotate(-90)">{_text(up, -(_TOP + bottom) / 2, 12)}</g>'
    for number, line in enumerate(lines):
        places, left = [(xs.place(x), ys.place(y)) for x, y in line.points], _LEFT + number * 92
        dots = "".join(f'<circle cx="{x}" cy="{y}" r="2.5"/>' for x, y in places)
        path = " ".join(f"{x},{y}" for x, y in places)
        yield f'<g class="{line.style}"><polyline points="{path}"/>{dots}<path d="M{left} 12h16"/></g>'
        yield _text(line.name, left + 20, 16, "start")


def _text(text: str, x: float, y: float, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
