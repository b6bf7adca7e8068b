"""Draw docs/images/speed.svg from the tables under "A training step" in docs/performance.md.

Each row of a table with a Speed column becomes a bar. The colours read on light and dark pages.
"""

import sys
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
SECTION = "## A training step\n"
TITLE = "Training speed on a CPU, relative to the fastest peer"
WIDTH, LEFT, TOP, ROW, LONGEST = 560, 90, 36, 26, 410  # pixels
INK, BAR = "#787f87", "#d9822b"


def speeds(page):
    """(workload, ratio) for each row."""
    found, column = [], None
    for line in page.partition(SECTION)[2].partition("\n## ")[0].splitlines():
        cells = [cell.strip(" `*") for cell in line.strip("|").split("|")]
        if not line.startswith("|"):
            column = None
        elif "Speed" in cells:
            column = cells.index("Speed")
        elif column and cells[column].endswith("x"):
            found.append((cells[0], float(cells[column][:-1])))
    return found


def draw(rows):
    unit, bottom = LONGEST / max(1, *(speed for _, speed in rows)), TOP + ROW * len(rows)

    def text(x, y, words, more=""):
        return f'<text x="{x:.0f}" y="{y}"{more}>{escape(words)}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 24}" role="img"'
        f' viewBox="0 0 {WIDTH} {bottom + 24}" font-family="sans-serif" font-size="14"'
        f' fill="{INK}">',
        f"<title>{TITLE}</title>",
        text(LEFT, 20, TITLE, ' font-weight="bold"'),
    ]
    for place, (name, speed) in enumerate(rows):
        y, length = TOP + ROW * place, unit * speed
        parts += [
            text(LEFT - 8, y + 14, name, ' text-anchor="end"'),
            f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="18" rx="2" fill="{BAR}"/>',
            text(LEFT + max(length, unit) + 6, y + 14, f"{speed:.2f}x", ' font-weight="bold"'),
        ]
    parts += [
        f'<path d="M{LEFT + unit:.0f} {TOP - 4}V{bottom}" stroke="{INK}" stroke-width="2"/>',
        text(LEFT + unit, bottom + 16, "fastest peer", ' text-anchor="middle"'),
    ]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    rows = speeds((DOCS / "performance.md").read_text())
    if not rows:
        sys.exit(f"performance.md has no table with a Speed column under {SECTION.strip()!r}")
    (DOCS / "images" / "speed.svg").write_text(draw(rows))
