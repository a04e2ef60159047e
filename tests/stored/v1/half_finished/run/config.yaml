graph:
- - digit
  - image
- - intensity
  - image
- - thickness
  - image
- - thickness
  - intensity
data:
  source: morphomnist
  table: null
  test_table: null
  root: /data/bars
  mnist: null
  image_column: image
  validation_share: 0.05
  test_share: 0.15
  seed: 0
variables:
  thickness:
    type: positive
    lower: null
    upper: null
    levels: null
  intensity:
    type: bounded
    lower: 64.0
    upper: 255.0
    levels: null
  digit:
    type: categorical
    lower: null
    upper: null
    levels: null
mechanisms:
  hidden: 4
  bins: 4
image:
  kind: hvae
  levels:
  - width: 4
    encoder_blocks: 1
    latent_blocks: 0
    latent_channels: 16
    decoder_blocks: 0
  - width: 4
    encoder_blocks: 0
    latent_blocks: 1
    latent_channels: 2
    decoder_blocks: 0
  patch: 7
  pad_multiple: 1
  kernels:
  - 3
  - 1
  bottleneck: 0.5
  activation: silu
  resampling: stride
  conditioning: scale_shift
  kl_weight: 2.0
  min_scale: 3.0
  latents: standardised
  mediator_weight: 0.5
  latent_temperature: 0.0
  pixel_temperature: 1.0
  correction_steps: 2
judge:
  architecture: residual
  width: 1
  hidden: 4
  blur: 0.5
guide:
  architecture: plain
  width: 24
  hidden: 128
  blur: 0.5
fine_tuning:
  initial_multiplier: 10.0
  multiplier_speed: 30.0
stages:
  attributes:
    steps: 3000
    batch_size: 512
    learning_rate: 0.005
    weight_decay: 0.0
    schedule: constant
    ema: 0.98
    clip_norm: 1.0
    skip_norm: 10000.0
    validate_every: 40
  image:
    steps: 12000
    batch_size: 8
    learning_rate: 0.003
    weight_decay: 0.01
    schedule: cosine
    ema: 0.99
    clip_norm: 1.0
    skip_norm: 10000.0
    validate_every: 1000
  guide:
    steps: 0
    batch_size: 64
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
    learning_rate: 0.003
    weight_decay: 0.05
    schedule: cosine
    ema: 0.99
    clip_norm: 1.0
    skip_norm: 10000.0
    validate_every: 1000
trainer:
  max_steps: 12
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: 32
  compile: false
  checkpoint_every: 4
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
  - - intensity
  eps:
  - 0.001
  targets:
  - uniform
  methods:
  - do
  - natural
  max_rows: 10000
  costly_rows: 2000
  batch_size: 2000
  every: 2000
wandb:
  mode: disabled
  project: lightning-ncf
  entity: null
  name: null
seed: 0
