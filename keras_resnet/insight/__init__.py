"""Pages and pictures that explain a run, a dataset or an answer."""
