# What `ncf demo` trains: a short run on 12,000 digits.
extends: morphomnist-hscm
stages:
  image: {steps: 2000, learning_rate: 4.0e-3}
  judge: {steps: 2500}
  guide: {steps: 2500}
evaluation:
  change: [intensity, thickness, digit]
  costly_rows: 300
  every: 1000
