"""Run a job's script, as in `python -m offlist.pipeline.start_job SCRIPT --help`.

Garbage collection during `import torch` and at exit takes a third of a short job's startup time, so
it is disabled here. `job.run_job` enables it after the imports.
"""

import gc
import runpy
import sys

if __name__ == "__main__":
    gc.disable()
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
