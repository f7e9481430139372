# Overrides of params.yaml that shorten the demo. None is specific to a rule or an objective, so
# `rule.kind` can still be changed alone.
stages: 1
tests:
  test: {path: data/test, protocol: multi-start, benchmark: auto}
multi_start.starts: 1
train.batch_size: 16
choose.linear_rates: [0.05]
choose.train_sequences: 0
evaluate.rules: [stages]
export.enabled: false
