# snakemake --profile profiles/slurm [--config device=cuda]
# Sized for config/full.yaml. Rules marked `localrule` stay on the submitting machine.
# With device=cuda, each rule that runs a model also requests one GPU (its resource `gpu`).
executor: slurm
jobs: 32
local-cores: 2
latency-wait: 30
default-resources:
  mem_mb: 2000
  runtime: 20  # minutes
  # slurm_account: ...
  # slurm_partition: ...
set-resources:
  tokenize_corpus: {mem_mb: 4000, runtime: 30}
  train_model: {mem_mb: 4000, runtime: 240}
  scan_model: {mem_mb: 2000, runtime: 60}
  repair_model: {mem_mb: 4000, runtime: 60}
  tabulate_near_minima: {mem_mb: 4000, runtime: 60}
  tabulate_landscape: {mem_mb: 2000, runtime: 20}
  tabulate_designs: {mem_mb: 4000, runtime: 60}
  scan_context: {mem_mb: 3000, runtime: 20}
  search_weak_end: {mem_mb: 3000, runtime: 20}
  write_topic_texts: {mem_mb: 3000, runtime: 60}
  follow_texts: {mem_mb: 3000, runtime: 20}
  write_sentiment_texts: {mem_mb: 3000, runtime: 20}
  judge_topic: {mem_mb: 3000, runtime: 20}
  judge_sentiment: {mem_mb: 3000, runtime: 20}
  judge_fluency: {mem_mb: 3000, runtime: 20}
  scan_contrastive: {mem_mb: 3000, runtime: 60}
  tabulate_primer: {mem_mb: 1000, runtime: 10}
