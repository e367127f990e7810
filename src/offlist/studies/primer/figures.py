"""The implicit regressor's energy after each loss."""

import numpy as np
from matplotlib.figure import Figure

from offlist.paper import style
from offlist.paper.figures import shows
from offlist.paper.results import Results
from offlist.studies.primer.claims import LOSSES

# A surface with a lower mean energy than this is drawn in a single colour.
FLAT_ENERGY_THRESHOLD = 0.02


@shows("primer_surfaces", id="primer")
def draw_energy_surfaces(results: Results) -> Figure:
    """A toy's energy after each of five losses."""
    surfaces = results.rows("primer_surfaces")
    # Subtract the minimum at each x: most of these losses do not constrain a constant offset.
    min_energy = surfaces.groupby(["seed", "loss", "x"])["energy"].transform("min")
    surfaces = surfaces.assign(energy=surfaces["energy"] - min_energy)
    seeds = surfaces["seed"].unique()
    figure = Figure(figsize=(style.TEXT_WIDTH, 0.4 + 0.8 * len(seeds)))
    panels = figure.subplots(len(seeds), len(LOSSES), sharex=True, sharey=True, squeeze=False)
    # A logarithmic scale, so that small and large slopes are both visible.
    max_energy = max(surfaces["energy"].max(), 1)
    levels, x = np.linspace(0, np.log1p(max_energy), 25), np.linspace(-1, 1, 50)
    for row, seed in zip(panels, seeds, strict=True):
        for axes, loss in zip(row, LOSSES, strict=True):
            surface = surfaces[(surfaces["loss"] == loss) & (surfaces["seed"] == seed)]
            grid = surface.pivot(index="y", columns="x", values="energy")
            contours = axes.contourf(
                grid.columns, grid.index, np.log1p(grid), levels, cmap="cividis"
            )
            contours.set_edgecolor("face")
            axes.plot(x, x**2, "--", color="white", lw=0.8)
            axes.set(yticks=[0, 1], xticks=[-1, 0, 1])
            if surface["energy"].mean() < FLAT_ENERGY_THRESHOLD:
                outcome = "collapsed" if loss == "energy" else "stuck"
                axes.text(0, 1.1, outcome, color="white", ha="center")
        row[0].set_ylabel(f"Y, seed {seed}")
    for top, bottom, (title, _) in zip(panels[0], panels[-1], LOSSES.values(), strict=True):
        top.set_title(title)
        bottom.set_xlabel("X")
    colour_bar = figure.colorbar(contours, ax=panels, label="energy", pad=0.015, aspect=25)
    ticks = [tick for tick in (0, 3, 30, 300) if tick <= max_energy]
    colour_bar.set_ticks(np.log1p(ticks).tolist(), labels=[f"{tick:,}" for tick in ticks])
    return figure
