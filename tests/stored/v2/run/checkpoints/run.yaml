config:
  data:
    cache: null
    group_column: null
    image_column: null
    image_size: null
    mnist: null
    root: null
    seed: 0
    source: toy2
    split_column: null
    subset: all
    table: null
    test_share: 0.15
    test_table: null
    validation_share: 0.15
    white_level: null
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
    max_rows: 50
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
    grain: 0.0
    hidden: 128
    patch: 2
    pooling: flatten
    width: 24
  image:
    activation: silu
    bottleneck: 0.5
    conditioning: scale_shift
    correction_steps: 2
    embedding: 48
    harmonics: 0
    kernels:
    - 3
    - 1
    kind: hvae
    kl_weight: 2.0
    latent_temperature: 0.0
    latents: standardised
    levels: null
    likelihood: discretised
    mediator_weight: 0.5
    min_scale: 3.0
    pad_multiple: 1
    patch: null
    pixel_noise: everywhere
    pixel_temperature: 1.0
    resampling: stride
    sprites: 0
  judge:
    architecture: residual
    blur: 0.5
    grain: 0.0
    hidden: 128
    patch: 2
    pooling: flatten
    width: 24
  logging:
    csv: true
    tensorboard: false
  mechanisms:
    bins: 4
    hidden: 4
    kinds: {}
  seed: 0
  stages:
    attributes:
      batch_size: 512
      clip_norm: 1.0
      ema: 0.98
      learning_rate: 0.005
      optimiser: adamw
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
      optimiser: adamw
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
      optimiser: adamw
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
      optimiser: adamw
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
      optimiser: adamw
      schedule: cosine
      skip_norm: 10000.0
      steps: 8000
      validate_every: 1000
      weight_decay: 0.05
  trainer:
    accelerator: auto
    accumulate_grad_batches: 1
    checkpoint_every: 25
    checkpoint_minutes: 10.0
    compile: false
    devices: 1
    keep_checkpoints: 3
    max_steps: 40
    num_nodes: 1
    precision: auto
    progress: false
  variables: {}
  wandb:
    entity: null
    log_model: false
    mode: disabled
    name: null
    project: lightning-ncf
    timeout: 120.0
images: null
rows: d0623763e7bfb599
version: 2
