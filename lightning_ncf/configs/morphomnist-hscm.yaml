# MorphoMNIST with the hierarchical VAE. Set data.root; set data.mnist too for the error against
# the true counterfactual image.
data:
  source: morphomnist
  image_column: image
  validation_share: 0.05
graph:
  - thickness -> intensity
  - thickness -> image
  - intensity -> image
  - digit -> image
variables:
  thickness: positive
  intensity: {type: bounded, lower: 64, upper: 255}
  digit: categorical
evaluation:
  change: [intensity]
  eps: 1.0e-3
  batch_size: 2000
