config:
  data:
    image_column: image
    mnist: null
    root: /data/bars
    seed: 0
    source: morphomnist
    table: null
    test_share: 0.15
    test_table: null
    validation_share: 0.05
  evaluation:
    backtracking: mode
    batch_size: 2000
    change:
    - - intensity
    costly_rows: 2000
    distance: mechanism
    eps:
    - 0.001
    every: 2000
    lagrangian_steps: 50001
    max_rows: 10000
    measure: noise
    methods:
    - do
    - natural
    moves: 1
    solver: default
    targets:
    - uniform
    weights: {}
  fine_tuning:
    initial_multiplier: 10.0
    multiplier_speed: 30.0
  graph:
  - - digit
    - image
  - - intensity
    - image
  - - thickness
    - image
  - - thickness
    - intensity
  guide:
    architecture: plain
    blur: 0.5
    hidden: 128
    width: 24
  image:
    activation: silu
    bottleneck: 0.5
    conditioning: scale_shift
    correction_steps: 2
    kernels:
    - 3
    - 1
    kind: hvae
    kl_weight: 2.0
    latent_temperature: 0.0
    latents: standardised
    levels:
    - decoder_blocks: 0
      encoder_blocks: 1
      latent_blocks: 0
      latent_channels: 16
      width: 4
    - decoder_blocks: 0
      encoder_blocks: 0
      latent_blocks: 1
      latent_channels: 2
      width: 4
    mediator_weight: 0.5
    min_scale: 3.0
    pad_multiple: 1
    patch: 7
    pixel_temperature: 1.0
    resampling: stride
  judge:
    architecture: residual
    blur: 0.5
    hidden: 4
    width: 1
  mechanisms:
    bins: 4
    hidden: 4
  seed: 0
  stages:
    attributes:
      batch_size: 512
      clip_norm: 1.0
      ema: 0.98
      learning_rate: 0.005
      schedule: constant
      skip_norm: 10000.0
      steps: 3000
      validate_every: 40
      weight_decay: 0.0
    fine_tuning:
      batch_size: 32
      clip_norm: 1.0
      ema: 0.99
      learning_rate: 0.0002
      schedule: cosine
      skip_norm: 10000.0
      steps: 0
      validate_every: 1000
      weight_decay: 0.01
    guide:
      batch_size: 64
      clip_norm: 1.0
      ema: 0.99
      learning_rate: 0.003
      schedule: cosine
      skip_norm: 10000.0
      steps: 0
      validate_every: 1000
      weight_decay: 0.05
    image:
      batch_size: 8
      clip_norm: 1.0
      ema: 0.99
      learning_rate: 0.003
      schedule: cosine
      skip_norm: 10000.0
      steps: 12000
      validate_every: 1000
      weight_decay: 0.01
    judge:
      batch_size: 64
      clip_norm: 1.0
      ema: 0.99
      learning_rate: 0.003
      schedule: cosine
      skip_norm: 10000.0
      steps: 8000
      validate_every: 1000
      weight_decay: 0.05
  trainer:
    accelerator: cpu
    checkpoint_every: 4
    compile: false
    devices: 1
    max_steps: 12
    num_nodes: 1
    precision: 32
    progress: false
  variables:
    digit:
      levels: null
      lower: null
      type: categorical
      upper: null
    intensity:
      levels: null
      lower: 64.0
      type: bounded
      upper: 255.0
    thickness:
      levels: null
      lower: null
      type: positive
      upper: null
  wandb:
    entity: null
    mode: disabled
    name: null
    project: lightning-ncf
rows: f7d46b5705c3c095
version: 1
