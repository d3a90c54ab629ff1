"""An evaluation as one HTML page, with no script and no outside assets."""

from collections.abc import Iterable, Sequence
from html import escape

from orchestrator.evaluate.figures import HEADING, Figures, dollars, rows

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 760, 380, 60, 170, 20, 56
COLOURS = ["#2f7ed8", "#e07b24", "#2a9d6f", "#b052c0", "#d1495b", "#7a8594"]
STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .35rem 1.2rem .35rem 0; border-bottom: 1px solid #8884 }
th { font-size: .75rem; letter-spacing: .04em; opacity: .7 }
svg { max-width: 100%; font-size: 12px; fill: currentColor }
p { max-width: 46rem; opacity: .8 }
"""


def table(heading: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{line('th', heading)}{''.join(line('td', cells) for cells in body)}</table>"


def plot(variants: list[Figures]) -> str:
    """Solve rate against cost per solved task, or against tokens where a price is unknown."""
    is_priced = all(found.cost_usd for found in variants)
    points = [(found, found.cost_per_solved_usd if is_priced else found.tokens_per_solved) for found in variants]
    most = 1.15 * (max((value or 0 for _, value in points), default=0) or 1)

    def x(value: float) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * value / most, 1)

    def y(rate: float) -> float:
        return round(HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM) * rate, 1)

    parts = []
    for share in (0, 0.25, 0.5, 0.75, 1):
        tick = dollars(share * most) if is_priced else f"{share * most:,.0f}"
        parts.append(f'<path d="M{x(0)} {y(share)}H{x(most)}" stroke="#8884"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{y(share) + 4}" text-anchor="end">{share:.0%}</text>')
        parts.append(f'<text x="{x(share * most)}" y="{y(0) + 20}" text-anchor="middle">{tick}</text>')
    for index, (found, value) in enumerate(points):
        colour, legend = COLOURS[index % len(COLOURS)], TOP + 20 * index
        parts.append(f'<circle cx="{x(most) + 24}" cy="{legend}" r="5" fill="{colour}"/>')
        parts.append(f'<text x="{x(most) + 36}" y="{legend + 4}">{escape(found.name[:20])}</text>')
        if value is not None:
            low, high = map(y, found.interval)
            parts.append(f'<path d="M{x(value) - 4} {low}h8m-4 0V{high}m-4 0h8" stroke="{colour}" fill="none"/>')
            parts.append(f'<circle cx="{x(value)}" cy="{y(found.solve_rate)}" r="6" fill="{colour}"/>')
    axis = f"{'Cost' if is_priced else 'Tokens'} per solved task"
    parts.append(f'<text x="{x(most / 2)}" y="{HEIGHT - 10}" text-anchor="middle">{axis}</text>')
    parts.append(f'<text transform="translate(14 {y(0.5)}) rotate(-90)" text-anchor="middle">Solve rate</text>')
    frame = f'width="{WIDTH}" viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="Solve rate against: {axis}"'
    return f"<svg {frame}>{''.join(parts)}</svg>"


def page(name: str, variants: list[Figures], tasks: dict[str, dict[str, str]]) -> str:
    by_task = [[task, *(cells.get(found.name, "-") for found in variants)] for task, cells in tasks.items()]
    replay = "<p><strong>Replies were played back, so these figures say nothing of a model's quality.</strong></p>"
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(name)}</title><style>{STYLE}</style>
<h1>Evaluation: {escape(name)}</h1>
{replay * any(found.replay for found in variants)}
{table(["VARIANT", *HEADING], rows(variants))}
{plot(variants)}
<p>Up and to the left is better. Cost covers every Run, failed ones, judges and rework included. Bars are 95% Wilson
intervals over tasks. A variant that solved nothing has no point.</p>
<h2>By task</h2>
{table(["TASK", *(found.name for found in variants)], by_task)}
</html>
"""
