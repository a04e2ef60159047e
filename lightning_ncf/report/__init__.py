"""Pages, figures and text, made from result tables alone."""
