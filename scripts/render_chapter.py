"""Render the chapter as Markdown, LaTeX, HTML and PDF, or for Word."""

from offlist.paper.chapter import render_chapter
from offlist.pipeline.job import run_render_job

run_render_job(render_chapter)
