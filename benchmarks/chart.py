"""One picture of every race in the tables that the other benchmarks print."""

from pathlib import Path

from matplotlib.figure import Figure

PICTURE = Path(__file__).parents[1] / "docs" / "ratios.png"


def races(lines):
    """Each job and peer, with the peer's time over ours."""
    head = []
    for line in lines:
        cells = [cell.strip() for cell in line.strip().split("|")[1:-1]]
        if not cells or cells[-1] == "ratio":
            head = cells
        elif head[:2] == ["job", "solver"] and not cells[1].startswith(("Sensemble", "---")):
            yield f"{cells[0]}: {cells[1]}", float(cells[-1].replace(",", ""))


def draw(lines):
    names, ratios = zip(*races(lines), strict=True)
    figure = Figure((7.5, 1 + 0.24 * len(names)), 110, layout="constrained")
    panel = figure.add_subplot(xscale="log", xlabel="the peer's time over ours, at equal error")
    colours = ["#0072B2" if ratio >= 1 else "#D55E00" for ratio in ratios]
    bars = panel.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
    panel.bar_label(bars, [f"{float(f'{ratio:.3g}'):,g}" for ratio in ratios], padding=3)
    panel.axvline(1, color="black", linewidth=0.8)
    panel.set(xlim=(0.4, 2.5 * max(ratios)), ylim=(len(names), -1))
    panel.xaxis.set_major_formatter("{x:g}")
    panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(PICTURE)
