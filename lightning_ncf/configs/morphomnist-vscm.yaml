# MorphoMNIST with a single level of latents.
extends: morphomnist-hscm
image:
  kind: vae
