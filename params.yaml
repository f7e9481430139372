# Every setting of the pipeline. `dvc repro` reruns what a change affects.
seed: 0

tracker:
  weights: updatenet/assets/demo-siamfc.pt
  family: auto # or dasiamrpn-vot, dasiamrpn-otb, package.module:Class
  code: updatenet/trackers # for your own class, the file or package that defines it

hardware:
  device: auto # cpu, cuda, cuda:N
  precision: auto # fp32, bf16 (CPU), fp16 (GPU)

# How the work is distributed. Changing these reruns nothing.
resources:
  lanes: 64 # the number of runs tracked in one batch, up to 1024
  cluster: # empty, a Dask scheduler, tcp://HOST:8786, or local: a process on each GPU or core

# Demo clips, generated in data/NAME. {} with your own datasets.
generate:
  train: {clips: 8, frames: 72, seed: 1}
  val: {clips: 12, frames: 72, seed: 2}
  test: {clips: 16, frames: 72, seed: 3}

# sequences: all, or a number sampled evenly over categories
data:
  train: {path: data/train, sequences: all}
  val: {path: data/val, sequences: all}

# protocol: multi-start, one-pass, reset, or auto (by benchmark)
# benchmark: auto (by layout), or a name that `updatenet score --help` lists
tests:
  test: {path: data/test, protocol: multi-start, benchmark: auto}
  test-reset: {path: data/test, protocol: reset, benchmark: vot}

# The protocol that candidates are selected by.
multi_start: {starts: 4, frames: 200}

# A line for each of the K stages. s0 is the rule that stage 1 tracks with.
stages:
  s1: {after: s0}
  s2: {after: s1}
  s3: {after: s2}

# From here on, an empty value selects the rule's or the objective's own default, which the comment
# names. A value that the selected rule or objective does not read is an error.
extract:
  linear_rate: auto # of s0, where that is linear; auto is 0 for DaSiamRPN and 0.0102 otherwise
  restart: true # reinitialize from the ground truth when the overlap reaches 0; not in rollouts
  search_every: # 8. Tracking and joint objectives: search features are stored once in this many frames
  rollout_frames: # 36000. Joint objective: the frames that a stage tracks, in short random runs

rule:
  # auto is learned-discriminant for SiamFC, learned-calibrated for other trackers with a loss, and
  # otherwise anchored. Or updatenet, which is the paper's, another name, or package.module:Class.
  kind: auto
  code: updatenet/rules # for your own rule or objective, the file or package that defines it
  # Every other key, including one that you add, is passed to the rule.
  rate: # 0.03, of the running average. fusion: 0.0102, the current template's initial weight
  every: # discriminant: 4; calibrated: 8. The number of frames between updates
  mirror: # 0.35. discriminant: the mirrored view's weight in T0 and Tcur
  calibration: # 4. calibrated: the gradient steps that fit T0 to the initial box
  refine_output: # 1. Learned rules: the fraction of the refiner's correction in the reported box,
  refine_template: # 1. in the box of Tcur,
  refine_search: # 0. and in the box that the next search region is cropped around
  smooth_search: # 2. Learned rules: the multiple of the learned size smoothing in that last box
  gates: # true. Learned rules: the per-cell gates
  residual: # true. Learned rules: UpdateNet's residual
  recovery: # true. Learned rules: a lost target's template is frozen, and the search widens
  hidden: # 96. anchored, updatenet: the number of hidden channels
  skip: # initial. updatenet: initial, accumulated, current or none
  share: # 0.5. anchored: the running average's weight in the template
  gate: # 0.5. anchored: the confidence at which the rate is halved

train:
  optimizer: adam # or sgd
  epochs: 4
  batch_size: 64
  compare_epochs: # [1, 2]; joint objective: []. Tracked on val, with the last; the best is selected
  memory_gb: 2 # stores larger than this are streamed
  momentum: 0.9
  initial_rule: updatenet/assets/untrained.txt # or a checkpoint to fine-tune
  objective: # the rule's own. Or template, tracking, joint, package.module:Class
  unroll: # 1. The number of consecutive updates that the gradient passes through
  weight_decay: # template objective: 5.0e-4; otherwise 0
  # Schedules are [first, last] learning rates. All schedules in a list are trained at once.
  constant_rates: # [[0.1, 0.02]]. Tracking objective, in every stage
  first_rates: # in s1. Joint objective: [[4.0e-3, 3.0e-4]]; template: [[1.0e-5, 1.0e-6]]
  later_rates: # after s1. Joint objective: [[3.0e-3, 2.0e-4]]; template: [[3.0e-6, 1.0e-6]]
  # The remaining keys are for the template objective, which regresses ground-truth templates.
  loss: # squared, the squared Euclidean distance. Or distance
  target_offset: # 1. The target is the ground-truth template this many frames later
  initial: # first. Or random: any ground-truth template since the last initialization

choose:
  rule: auto # the candidate that tracks best. Or last: the last stage, with no comparison or folds
  linear_rates: [0.005, 0.0102, 0.02, 0.05] # the best is the linear baseline
  train_sequences: 40 # at most this many are held out in turn, and join val in the comparison
  folds: 3

evaluate:
  # Scored on each test set besides none, linear and best. An entry may also be linear:RATE.
  rules: [untrained, stages, control]

export:
  enabled: true # whether to write models/best.pt as ONNX graphs, in export/
