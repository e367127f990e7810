# A longer, larger run for a GPU or a cluster.
out: runs/full
seeds: [0, 1, 2, 3, 4]
threads: 4
model: {width: 384, layers: 4, heads: 6, context: 128, state: 64, hidden: 512}
train:
  steps: 2500
  batch_size: 32
  learning_rate: 0.003
  warmup_steps: 100
  negatives: 2048
  validation_batches: 32
# As in the defaults, `longer` has four times the steps and `wider` twice the width.
variants:
  longer: {train: {steps: 10000}}
  wider: {model: {width: 768, hidden: 1024}}
  longer_and_wider: {model: {width: 768, hidden: 1024}, train: {steps: 10000}}
search: {positions: 8192}
