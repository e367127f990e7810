"""Run the jobs that `snakemake -n -p` printed to the file `sys.argv[1]`, all in this process.

Importing transformers takes longer than any job on tiny models, and `guided` has over 60 jobs.
"""

import re
import runpy
import shlex
import sys
from pathlib import Path

if __name__ == "__main__":
    for command in re.findall(r"start_job (.*) 2>&1", Path(sys.argv[1]).read_text()):
        sys.argv = shlex.split(command)
        # Snakemake itself runs a job whose output directory the shell computes.
        if "$(dirname" not in command:
            runpy.run_path(sys.argv[0], run_name="__main__")
