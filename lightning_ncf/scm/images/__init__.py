"""Image mechanisms, and the predictors that read an image's parents back from it."""
