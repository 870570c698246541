"""Small line charts as SVG."""

import math
from dataclasses import dataclass
from html import escape

WIDTH, HEIGHT = 680, 320
LEFT, RIGHT, TOP, BOTTOM = 64, 490, 40, 272
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#7b3294"]

Series = dict[str, list[tuple[float, float]]]


@dataclass
class Axis:
    title: str
    ticks: dict[float, str]
    logarithmic: bool = False

    def place(self, value: float, start: int, end: int) -> int:
        scale = math.log if self.logarithmic else float
        low, high = scale(min(self.ticks)), scale(max(self.ticks))
        return round(start + (end - start) * (scale(value) - low) / (high - low))


def numbers(*ticks: float) -> dict[float, str]:
    return {tick: f"{tick:,}" for tick in ticks}


def text(x: int, y: int, words: str, anchor: str, extra: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}"{extra}>{escape(words)}</text>'


def chart(title: str, across: Axis, up: Axis, series: Series) -> str:
    size = f'width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>',
        text(LEFT, 22, title, "start", ' font-size="14" font-weight="bold"'),
        text((LEFT + RIGHT) // 2, HEIGHT - 10, across.title, "middle"),
        text(-(TOP + BOTTOM) // 2, 14, up.title, "middle", ' transform="rotate(-90)"'),
    ]
    for value, label in across.ticks.items():
        parts.append(text(across.place(value, LEFT, RIGHT), BOTTOM + 18, label, "middle"))
    for value, label in up.ticks.items():
        y = up.place(value, BOTTOM, TOP)
        parts += [f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#ddd"/>', text(LEFT - 6, y + 4, label, "end")]
    for index, (name, points) in enumerate(series.items()):
        line = " ".join(f"{across.place(x, LEFT, RIGHT)} {up.place(y, BOTTOM, TOP)}" for x, y in points)
        key_y = TOP + 20 * index
        stroke = f'fill="none" stroke="{COLOURS[index]}" stroke-width="2"'
        parts.append(f'<path d="M{line}M{RIGHT + 14} {key_y}h16" {stroke}/>')
        parts.append(text(RIGHT + 36, key_y + 4, name, "start"))
    return "\n".join([*parts, "</svg>\n"])
