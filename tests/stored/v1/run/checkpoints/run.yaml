config:
  data:
    image_column: null
    mnist: null
    root: null
    seed: 0
    source: toy2
    table: null
    test_share: 0.15
    test_table: null
    validation_share: 0.15
  evaluation:
    backtracking: mode
    batch_size: 10000
    change:
    - - n1
    costly_rows: 2000
    distance: mechanism
    eps:
    - 0.0001
    every: 2000
    lagrangian_steps: 50001
    max_rows: 10000
    measure: noise
    methods:
    - do
    - natural
    - backtracking
    moves: 1
    solver: default
    targets:
    - uniform
    weights: {}
  fine_tuning:
    initial_multiplier: 10.0
    multiplier_speed: 30.0
  graph:
  - - n1
    - n2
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
    levels: null
    mediator_weight: 0.5
    min_scale: 3.0
    pad_multiple: 1
    patch: null
    pixel_temperature: 1.0
    resampling: stride
  judge:
    architecture: residual
    blur: 0.5
    hidden: 128
    width: 24
  mechanisms:
    bins: 16
    hidden: 8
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
      steps: 10000
      validate_every: 1000
      weight_decay: 0.05
    image:
      batch_size: 64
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
    accelerator: auto
    checkpoint_every: 500
    compile: false
    devices: 1
    max_steps: null
    num_nodes: 1
    precision: auto
    progress: false
  variables: {}
  wandb:
    entity: null
    mode: disabled
    name: null
    project: lightning-ncf
rows: d0623763e7bfb599
version: 1
