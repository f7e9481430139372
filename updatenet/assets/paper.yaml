# Overrides of params.yaml for the published training configuration.
data.train.sequences: 20
data.val.sequences: 20
extract.linear_rate: auto
extract.restart: false
rule.kind: updatenet # its defaults are the published ones: hidden 96, skip initial
train.optimizer: sgd
train.epochs: 50
train.batch_size: 64
train.first_rates: [[1.0e-6, 1.0e-7]]
train.later_rates: [[1.0e-7, 1.0e-8]]
train.momentum: 0.9
train.weight_decay: 5.0e-4
train.loss: squared
train.target_offset: 1
train.initial: first
train.compare_epochs: [1, 2, 5, 10, 25]
choose.rule: last
choose.linear_rates: [0.0102]
evaluate.rules: [stages]
export.enabled: false
