# 3DIdentBOX, all rows of the folder or archive in data.root.
data:
  source: 3dident
  image_column: image
  image_size: 64
  validation_share: 0.05
graph:
  - h -> d -> image
  - alpha -> gamma -> image
  - v -> beta -> image
  - h -> image
  - alpha -> image
  - v -> image
  - b -> image
variables:
  d: {type: bounded, lower: -1, upper: 1}
  h: {type: bounded, lower: -1, upper: 1}
  v: {type: bounded, lower: -1, upper: 1}
  b: {type: bounded, lower: -1, upper: 1}
  alpha: {type: bounded, lower: -1, upper: 1, periodic: true}
  gamma: {type: bounded, lower: -1, upper: 1, periodic: true}
  beta: {type: bounded, lower: -1, upper: 1, periodic: true}
evaluation:
  change: [[d, gamma, beta]]
  eps: 1.0e-3
  batch_size: 1000
  costly_rows: 200
# The seven factors settle the whole image, so the latents are priced out and a sprite draws the
# teapot.
image:
  levels:
    - {width: 32, decoder_blocks: 1}
    - {width: 48, decoder_blocks: 1}
    - {width: 48}
    - {width: 96, latent_blocks: 1, latent_channels: 8, decoder_blocks: 1}
  sprites: 1
  embedding: 128
  harmonics: 4
  likelihood: density
  min_scale: 12
  kl_weight: 100
  pixel_noise: in_place
judge: {pooling: attention, patch: 4, width: 48}
guide: {pooling: attention, patch: 4, width: 48}
stages:
  judge: {steps: 12000, batch_size: 32, optimiser: muon}
  guide: {steps: 8000, batch_size: 32, optimiser: muon}
  image: {steps: 24000, batch_size: 32, optimiser: adamw}
