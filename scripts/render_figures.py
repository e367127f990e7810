"""Draw the figures."""

from offlist.paper.figures import render_figures
from offlist.pipeline.job import run_render_job

run_render_job(render_figures)
