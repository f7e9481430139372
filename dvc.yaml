# In a workspace, `updatenet/` and `tasks/` are links into the installed package.
# `updatenet link` merges a newer version of this file with your edits.
# A stage lists its own metrics and plots: DVC's run cache skips one with other uncached outputs.
stages:
  # Hashes, for each stage, the source files that can change its output.
  fingerprint:
    cmd: python -m tasks.fingerprint
    deps:
      - tasks
      - updatenet/data
      - updatenet/devices.py
      - updatenet/engine
      - updatenet/evaluation
      - updatenet/export
      - updatenet/pipeline
      - updatenet/rules
      - updatenet/runtime
      - updatenet/store
      - updatenet/stream.py
      - updatenet/support
      - updatenet/trackers
      - updatenet/training
      - ${tracker.code}
      - ${rule.code}
    params:
      - generate
      - tracker.family
      - rule.kind
      - train.objective
    outs:
      - fingerprints: {cache: false}

  generate:
    foreach: ${generate}
    do:
      cmd: python -m tasks.generate ${key}
      deps:
        - fingerprints/generate.json
      params:
        - generate.${key}
      outs:
        - data/${key}

  select:
    cmd: python -m tasks.select
    deps:
      - fingerprints/select.json
      - ${data.train.path}
      - ${data.val.path}
    params:
      - seed
      - data
    outs:
      - manifests/train.json
      - manifests/val.json

  select-test:
    foreach: ${tests}
    do:
      cmd: python -m tasks.select_test ${key}
      deps:
        - fingerprints/select-test.json
        - ${item.path}
        - manifests/train.json
        - manifests/val.json
      params:
        - tests.${key}.path
      outs:
        - manifests/tests/${key}.json

  start:
    cmd: python -m tasks.start
    deps:
      - fingerprints/start.json
      - ${tracker.weights}
      - ${train.initial_rule}
    params:
      - tracker.family
      - seed
      - extract
      - rule
      - train.constant_rates
      - train.objective
      - train.unroll
    outs:
      - models/stages/s0.pt
      - manifests/arrays.json

  truth:
    cmd: python -m tasks.truth
    deps:
      - fingerprints/truth.json
      - ${tracker.weights}
      - manifests/train.json
    params:
      - tracker.family
      - hardware
    outs:
      - stores/truth.zarr

  # Depends on the rule only through its files, so rules that need the same store share it.
  extract:
    foreach: ${stages}
    do:
      cmd: python -m tasks.extract ${key} ${item.after}
      deps:
        - fingerprints/extract.json
        - ${tracker.weights}
        - manifests/train.json
        - manifests/arrays.json
        - models/stages/${item.after}.pt
        - stores/truth.zarr
      params:
        - tracker.family
        - hardware
        - seed
        - extract.restart
        - train.memory_gb
      outs:
        - stores/${key}.zarr

  train:
    foreach: ${stages}
    do:
      cmd: python -m tasks.train ${key} ${item.after}
      deps:
        - fingerprints/train.json
        - ${tracker.weights}
        - manifests/val.json
        - models/stages/${item.after}.pt
        - stores/truth.zarr
        - stores/${key}.zarr
      params:
        - tracker.family
        - hardware
        - seed
        - rule
        - train
        - multi_start
      outs:
        - models/stages/${key}.pt
        - models/stages/${key}.json
      metrics:
        - metrics/train/${key}.json: {cache: false}
      plots:
        - plots/loss/${key}.csv: {cache: false, x: epoch, y: loss, title: Training loss}
        - plots/candidates/${key}.csv: {cache: false, x: epoch, y: mean_iou, title: Overlap on val by epoch, template: scatter}

  choose:
    cmd: python -m tasks.choose
    deps:
      - fingerprints/choose.json
      - ${tracker.weights}
      - manifests/train.json
      - manifests/val.json
      - models/stages
      - stores
    params:
      - tracker.family
      - hardware
      - seed
      - rule
      - stages
      - train
      - choose
      - multi_start
    outs:
      - models/best.pt
      - models/linear.pt
      - models/untrained.pt
    metrics:
      - metrics/choice.json: {cache: false}
    plots:
      - plots/choice.csv: {cache: false, x: gain, y: name, title: Cross-validated gain, template: bar_horizontal}

  evaluate:
    foreach: ${tests}
    do:
      cmd: python -m tasks.evaluate ${key}
      deps:
        - fingerprints/evaluate.json
        - ${tracker.weights}
        - manifests/tests/${key}.json
        - models/stages
        - models/best.pt
        - models/linear.pt
        - models/untrained.pt
      params:
        - tracker.family
        - hardware
        - stages
        - multi_start
        - evaluate
        - tests.${key}
      outs:
        - results/${key}
      metrics:
        - metrics/tests/${key}.json: {cache: false}
      plots:
        - plots/tests/${key}.csv: {cache: false, x: x, y: best, title: The chosen rule's curve on test}

  export:
    cmd: python -m tasks.export
    deps:
      - fingerprints/export.json
      - ${tracker.weights}
      - manifests/val.json
      - models/best.pt
    params:
      - tracker.family
      - export
    outs:
      - export
      - metrics/export.json: {cache: false}

  report:
    cmd: python -m tasks.report
    deps:
      - fingerprints/report.json
      - updatenet/report
      - ${tracker.weights}
      - results
      - metrics
      - plots
      - models
      - manifests/tests
    params:
      - tests
      - stages
    outs:
      - report
