"""One panel for each piece of work, with a bar for each engine's seconds."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from comparing.findings import Race

_COLUMNS = 2


def draw(races: Sequence[Race], caption: str, path: Path) -> None:
    panels = defaultdict(list)
    for race in races:
        panels[race.work].append(race)
    rows, bars = -(-len(panels) // _COLUMNS), 1 + max(map(len, panels.values()))
    figure = Figure(figsize=(11, 0.5 + rows * (0.55 + 0.25 * bars)), layout="constrained")
    figure.get_layout_engine().set(h_pad=0.1, w_pad=0.15)
    figure.suptitle(f"Seconds; shorter is better. {caption}", fontsize=10)
    for index, (work, group) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, _COLUMNS, index + 1)
        group.sort(key=lambda race: race.speedup)
        ours = group[0].ours.seconds
        seconds = [ours, *(race.theirs.seconds for race in group)]
        drawn = axes.barh(["hetcdc", *(race.rival for race in group)], seconds, color=["C0"] + ["0.7"] * len(group))
        labels = (f"{race.theirs.seconds:.1f} s ({race.speedup:.1f}x)" for race in group)
        axes.bar_label(drawn, [f"{ours:.1f} s", *labels], padding=4)
        axes.set_title(work, loc="left", fontsize=11, fontweight="bold")
        axes.set(xlim=(0, 1.35 * max(seconds)), ylim=(bars - 0.5, -0.5), xticks=[], frame_on=False)
        axes.tick_params(length=0)
    figure.savefig(path, dpi=100)
