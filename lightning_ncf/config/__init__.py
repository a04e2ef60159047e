"""The config schema and its loader. Nothing here imports torch."""
