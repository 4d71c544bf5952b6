"""Draw the README's two pictures: python benchmarks/pictures.py

The chart's figures are read from the tables in docs/speed.md, so that they stand in one place.
"""

import re
from pathlib import Path

import matplotlib.pyplot as plt

import bertzoo

DOCS = Path(__file__).parent.parent / "docs"
# A panel's title, and the heading of its table.
PANELS = {
    "Encoding sentences, 2 CPU cores": "## Encoding",
    "Fine-tuning, 2 CPU cores": "## Fine-tuning",
}


def rates(heading: str) -> dict[str, int]:
    """Each library's first figure in bfloat16, in the table that follows the heading."""
    section = (DOCS / "speed.md").read_text(encoding="utf-8").partition(f"\n{heading}\n")[2]
    rows = re.findall(r"^\| bfloat16 \| ([^|]+) \| ([\d,]+) \(", section.split("\n#")[0], re.M)
    return {library: int(rate.replace(",", "")) for library, rate in rows}


def main() -> None:
    figure, panels = plt.subplots(1, len(PANELS), figsize=(10, 2.1))
    for panel, (title, heading) in zip(panels, PANELS.items(), strict=True):
        found = rates(heading)
        colours = ["tab:blue" if name.startswith("bertzoo") else "darkgray" for name in found]
        bars = panel.barh(list(found), list(found.values()), color=colours)
        panel.bar_label(bars, fmt="{:,.0f}", padding=3)
        panel.set(title=title, xticks=[], xlim=(0, 1.3 * max(found.values())), frame_on=False)
        panel.invert_yaxis()
    figure.supxlabel("BERT-base in bfloat16, tokens a second", fontsize="medium")
    figure.tight_layout()
    figure.savefig(DOCS / "speed.png", dpi=90)
    bert = bertzoo.presets.load("bert-base-uncased")
    maps = bertzoo.plot.attention(bert, "the cat licked its paw", layers=2, heads=[0, 1, 2, 3])
    maps.savefig(DOCS / "attention.png", dpi=90)


if __name__ == "__main__":
    main()
