"""The medians as small bar charts, in one SVG."""

from xml.sax.saxutils import escape

SHOWN = ("Per step", "Reopen", "200 sessions", "Process start", "1,000 skills, first")
WIDTH, HEIGHT, BARS = 400, 194, 220


def label(name):
    return "pigo-harness" if name == "harness" else name.replace("_", "-")


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def draw(medians):
    panels = [(row, by) for row, by in medians.items() if row.startswith(SHOWN)]
    parts = []
    for index, (row, by) in enumerate(panels):
        x, y = 15 + index % 2 * WIDTH, 25 + index // 2 * HEIGHT
        parts.append(f'<text x="{x}" y="{y}" font-weight="bold">{escape(row)}</text>')
        for line, (name, value) in enumerate(sorted(by.items(), key=lambda item: item[1]), 1):
            length, top = max(1, BARS * value / max(by.values())), y + line * 19
            colour = {"harness": "#0b7285", "floor": "#dee2e6"}.get(name, "#909aa4")
            parts.append(f'<text x="{x}" y="{top}">{label(name)}</text>')
            parts.append(f'<rect x="{x + 100}" y="{top - 11}" width="{length:.1f}" height="14" fill="{colour}"/>')
            parts.append(f'<text x="{x + 105 + length:.1f}" y="{top}">{figure(value)}</text>')
    size = f'width="{2 * WIDTH}" height="{(len(panels) + 1) // 2 * HEIGHT + 10}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#212529">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
