"""Pack the LaTeX and its figures for arXiv."""

from offlist.paper.arxiv import render_arxiv
from offlist.pipeline.job import run_render_job

run_render_job(render_arxiv)
