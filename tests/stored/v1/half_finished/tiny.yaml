extends: morphomnist-hscm
data: {root: data}
mechanisms: {hidden: 4, bins: 4}
image:
  patch: 7
  levels:
    - {width: 4, encoder_blocks: 1}
    - {width: 4, latent_blocks: 1, latent_channels: 2}
judge: {width: 1, hidden: 4}
stages:
  guide: {steps: 0}
  image: {batch_size: 8}
trainer: {max_steps: 12, checkpoint_every: 4, precision: 32, accelerator: cpu, progress: false}
wandb: {mode: disabled}
