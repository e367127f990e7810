# Snakemake loads this profile automatically.
__use_yte__: true
__definitions__:
  - from snakemake.utils import available_cpu_count
cores: all
# More model jobs than CPUs only evict each other's caches, whatever --cores allows.
resources:
  processors: ?available_cpu_count()
scheduler: greedy
# Cache keys cover code and settings (docs/rerunning.md). A newer input triggers a
# rerun only if its checksum differs.
rerun-triggers: [mtime]
max-checksum-file-size: 10GB
# Writes are atomic and the workflow holds its own lock, so a crash needs no cleanup.
ignore-incomplete: true
nolock: true
