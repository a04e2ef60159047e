# The VAE of Hao et al. (2024), with the same recipe as their hierarchical one.
extends: morphomnist-hscm-paper
image:
  kind: vae
  levels:
    - {width: 32}
    - {width: 32}
    - {width: 32}
    - {width: 128, latent_blocks: 1}
  patch: 2
  kernels: [1, 1]
  bottleneck: 0.5
  activation: relu
  resampling: stride
