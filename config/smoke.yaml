# Every stage in about a minute. Its results mean little.
out: runs/smoke
seeds: [0]
vocabulary: 2056
model: {width: 32, layers: 1, heads: 2, context: 16, state: 16, hidden: 32}
train: {steps: 40, warmup_steps: 5, negatives: 64, evaluations: 4, validation_batches: 2}
controls:
  collapsed: {train: {steps: 40}}
variants:
  longer: {train: {steps: 160}}
  wider: {model: {width: 64, hidden: 64}}
  longer_and_wider: {model: {width: 64, hidden: 64}, train: {steps: 160}}
search: {positions: 128}
repair: {rank: 16, probes: 32, states: 16, goals: 4}
primer: {steps: 60}
