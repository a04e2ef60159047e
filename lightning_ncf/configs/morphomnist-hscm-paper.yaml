# The architecture and recipe of Hao et al. (2024): 160 epochs, days on a CPU.
extends: morphomnist-hscm
image:
  levels:
    - {width: 16, encoder_blocks: 4, latent_blocks: 4}
    - {width: 32, encoder_blocks: 4, latent_blocks: 4}
    - {width: 64, encoder_blocks: 4, latent_blocks: 4}
    - {width: 128, encoder_blocks: 4, latent_blocks: 4}
    - {width: 256, encoder_blocks: 4, latent_blocks: 4}
  patch: 1
  pad_multiple: 32
  kernels: [1, 3, 3, 1]
  bottleneck: 0.25
  activation: gelu
  resampling: pool
  conditioning: concatenate
  latents: exogenous
  kl_weight: 1
  min_scale: 0.1
  latent_temperature: 1
  pixel_temperature: 0
stages:
  image:
    steps: 300000
    batch_size: 32
    learning_rate: 1.0e-3
    schedule: constant
    ema: 0.999
    clip_norm: 350
    skip_norm: 500
  guide: {steps: 0}
