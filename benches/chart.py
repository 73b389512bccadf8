"""Draws the README's bar chart as SVG."""

from html import escape

LABEL_WIDTH = 250
BAR_WIDTH = 300
ROW_HEIGHT = 46
STYLE = """text { font: 13px system-ui, sans-serif; fill: #1f2328 } .own { fill: #0969da } .peer { fill: #afb8c1 }
@media (prefers-color-scheme: dark) { text { fill: #e6edf3 } .own { fill: #4493f8 } .peer { fill: #59636e } }"""


def draw_chart(rows: list[tuple[str, float, str, float]]) -> str:
    """Each of `rows` has a label, diecast's seconds, a peer's name and its seconds. Each has a scale of its own."""
    elements = []
    for index, (label, seconds, peer, peer_seconds) in enumerate(rows):
        top = index * ROW_HEIGHT + 4
        elements.append(f'<text x="0" y="{top + 22}">{escape(label)}</text>')
        bars = [
            ("own", seconds, f"diecast {seconds:.3g} s ({peer_seconds / seconds:.1f}x)"),
            ("peer", peer_seconds, f"{peer} {peer_seconds:.3g} s"),
        ]
        for y, (kind, value, caption) in zip((top, top + 18), bars, strict=True):
            width = round(BAR_WIDTH * value / max(seconds, peer_seconds))
            elements.append(f'<rect class="{kind}" x="{LABEL_WIDTH}" y="{y}" width="{width}" height="16" rx="2"/>')
            elements.append(f'<text x="{LABEL_WIDTH + width + 6}" y="{y + 13}">{escape(caption)}</text>')
    size = f'width="{LABEL_WIDTH + BAR_WIDTH + 170}" height="{len(rows) * ROW_HEIGHT}"'
    body = "\n".join(elements)
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>\n<style>{STYLE}</style>\n{body}\n</svg>\n'
