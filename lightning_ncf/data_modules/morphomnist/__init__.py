"""MorphoMNIST: handwritten digits redrawn at a chosen thickness and intensity."""
