"""Write the findings into the README."""

from offlist.paper.chapter import update_readme
from offlist.pipeline.job import run_job

run_job(update_readme)
