"""Draw `docs/performance.svg` from the tables of `docs/performance.md`."""

import math
import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
LEFT, ROW, PER_DECADE, LEAST = 170, 24, 120, 0.1


def x_of(ratio):
    return round(LEFT + PER_DECADE * math.log10(ratio / LEAST))


def picture(rows):
    height, parts = ROW * len(rows), []
    for tick in (0.1, 1, 10, 100, 1000):
        parts.append(f'<path d="M{x_of(tick)} 0V{height}" stroke="#bbb"/>')
        parts.append(f'<text x="{x_of(tick)}" y="{height + 15}" text-anchor="middle">{tick}</text>')
    for number, (name, ratio, target) in enumerate(rows):
        top, colour = ROW * number + 4, "#3b7dd8" if ratio >= target else "#d8763b"
        parts.append(f'<text x="{LEFT - 8}" y="{top + 12}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="{LEFT}" y="{top}" width="{x_of(ratio) - LEFT}" height="16" fill="{colour}"/>')
        parts.append(f'<path d="M{x_of(target)} {top - 2}v20" stroke="black" stroke-width="2"/>')
        parts.append(f'<text x="{x_of(max(ratio, target)) + 6}" y="{top + 12}">{ratio:g}</text>')
    parts.append(
        f'<text x="{LEFT}" y="{height + 35}">The baseline\'s time over ours. A black mark is the target.</text>'
    )
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{height + 45}" font-family="sans-serif"'
    return "\n".join([f'{head} font-size="12">', '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    table = re.findall(r"^\| `(\w+)`.*\| ([\d.]+) \| ([\d.]+) \|$", (DOCS / "performance.md").read_text(), re.M)
    (DOCS / "performance.svg").write_text(picture([(name, float(a), float(b)) for name, a, b in table]))
