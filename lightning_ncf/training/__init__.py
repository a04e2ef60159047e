"""Lightning plans for each stage of training, and the run that strings them together."""
