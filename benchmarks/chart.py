"""Draw the --json rows of throughput.py or cold.py: tokc and the fastest peer, a panel for each job and text.

Needs matplotlib: pip install -e '.[chart]'
"""

import json
import math
from pathlib import Path

import click
import matplotlib
from matplotlib.figure import Figure

MAX_COLUMN_COUNT = 2
TOKC_COLOR, PEER_COLOR = "#1f6feb", "#9aa4b2"


def format_speed(speed):
    return f"{speed:,.{int(speed < 20)}f}"


def draw_panel(axes, title, rows):
    tokc_speeds = [row["speeds"]["tokc"] for row in rows]
    peer_speeds = [row["speeds"][row["fastest_peer"]] for row in rows]
    bars = axes.barh([index - 0.2 for index in range(len(rows))], tokc_speeds, 0.4, color=TOKC_COLOR, label="tokc")
    labels = [
        f"{format_speed(speed)} ({row['ratio']:.1f}×)" if row["ratio"] else "mismatch"
        for speed, row in zip(tokc_speeds, rows, strict=True)
    ]
    axes.bar_label(bars, labels, padding=3, fontsize=8, fontweight="bold")
    bars = axes.barh(
        [index + 0.2 for index in range(len(rows))], peer_speeds, 0.4, color=PEER_COLOR, label="fastest peer"
    )
    labels = [f"{format_speed(speed)} {row['fastest_peer']}" for speed, row in zip(peer_speeds, rows, strict=True)]
    axes.bar_label(bars, labels, padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), [row["model"] for row in rows])
    axes.invert_yaxis()
    axes.set(title=title, xlabel=rows[0]["unit"], xlim=(0, 1.35 * max(tokc_speeds + peer_speeds)))
    axes.spines[["top", "right"]].set_visible(False)


@click.command(help=__doc__)
@click.argument("results", type=click.File())
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--job", "jobs", multiple=True, help="Draw only these jobs.")
def main(results, output, jobs):
    results, panels = json.load(results), {}
    rows = [row for row in results["rows"] if not jobs or row["job"] in jobs]
    if not rows:
        raise click.ClickException("there are no rows to draw")
    for row in rows:
        panels.setdefault(", ".join(filter(None, [row["job"], row["text"]])), []).append(row)
    column_count = min(MAX_COLUMN_COUNT, len(panels))
    row_count = math.ceil(len(panels) / column_count)
    # Labels are written as SVG text, not as paths, and the same rows give the same bytes.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tokc", "text.parse_math": False})
    height = row_count * (0.9 + 0.36 * max(map(len, panels.values()))) + 0.7
    figure = Figure(figsize=(5.5 * column_count, height), layout="constrained")
    for index, (title, panel) in enumerate(panels.items(), 1):
        draw_panel(figure.add_subplot(row_count, column_count, index), title, panel)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle(f"{results['machine']['cpu']} ({rows[0]['isa']})", fontsize=10)
    figure.savefig(output, metadata={"Date": None})


if __name__ == "__main__":
    main()
