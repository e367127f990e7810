"""Copy cached results to their published paths, backing up the user's edits."""

from offlist.pipeline.job import run_job
from offlist.pipeline.publishing.publish import publish_results

run_job(publish_results)
