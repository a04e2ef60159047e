graph:
- - n1
  - n2
data:
  source: toy2
  table: null
  test_table: null
  root: null
  mnist: null
  image_column: null
  image_size: null
  white_level: null
  cache: null
  subset: all
  split_column: null
  group_column: null
  validation_share: 0.15
  test_share: 0.15
  seed: 0
variables: {}
mechanisms:
  hidden: 4
  bins: 4
  kinds: {}
image:
  kind: hvae
  levels: null
  patch: null
  pad_multiple: 1
  kernels:
  - 3
  - 1
  bottleneck: 0.5
  activation: silu
  resampling: stride
  conditioning: scale_shift
  harmonics: 0
  embedding: 48
  sprites: 0
  likelihood: discretised
  kl_weight: 2.0
  min_scale: 3.0
  latents: standardised
  mediator_weight: 0.5
  latent_temperature: 0.0
  pixel_temperature: 1.0
  pixel_noise: everywhere
  correction_steps: 2
judge:
  architecture: residual
  width: 24
  hidden: 128
  pooling: flatten
  patch: 2
  blur: 0.5
  grain: 0.0
guide:
  architecture: plain
  width: 24
  hidden: 128
  pooling: flatten
  patch: 2
  blur: 0.5
  grain: 0.0
fine_tuning:
  initial_multiplier: 10.0
  multiplier_speed: 30.0
stages:
  attributes:
    steps: 3000
    batch_size: 512
    optimiser: adamw
    learning_rate: 0.005
    weight_decay: 0.0
    schedule: constant
    ema: 0.98
    clip_norm: 1.0
    skip_norm: 10000.0
    validate_every: 40
  image:
    steps: 12000
    batch_size: 64
    optimiser: adamw
    learning_rate: 0.003
    weight_decay: 0.01
    schedule: cosine
    ema: 0.99
    clip_norm: 1.0
    skip_norm: 10000.0
    validate_every: 1000
  guide:
    steps: 10000
    batch_size: 64
    optimiser: adamw
    learning_rate: 0.003
    weight_decay: 0.05
    schedule: cosine
    ema: 0.99
    clip_norm: 1.0
    skip_norm: 10000.0
    validate_every: 1000
  fine_tuning:
    steps: 0
    batch_size: 32
    optimiser: adamw
    learning_rate: 0.0002
    weight_decay: 0.01
    schedule: cosine
    ema: 0.99
    clip_norm: 1.0
    skip_norm: 10000.0
    validate_every: 1000
  judge:
    steps: 8000
    batch_size: 64
    optimiser: adamw
    learning_rate: 0.003
    weight_decay: 0.05
    schedule: cosine
    ema: 0.99
    clip_norm: 1.0
    skip_norm: 10000.0
    validate_every: 1000
trainer:
  max_steps: 40
  accelerator: auto
  devices: 1
  num_nodes: 1
  precision: auto
  accumulate_grad_batches: 1
  compile: false
  checkpoint_every: 25
  checkpoint_minutes: 10.0
  keep_checkpoints: 3
  progress: false
evaluation:
  measure: noise
  distance: mechanism
  solver: default
  lagrangian_steps: 50001
  backtracking: mode
  moves: 1
  weights: {}
  change:
  - - n1
  eps:
  - 0.0001
  targets:
  - uniform
  methods:
  - do
  - natural
  - backtracking
  max_rows: 50
  costly_rows: 2000
  batch_size: 10000
  every: 2000
wandb:
  mode: disabled
  project: lightning-ncf
  entity: null
  name: null
  log_model: false
  timeout: 120.0
logging:
  csv: true
  tensorboard: false
seed: 0
