"""Tools for experiments: custom models, seeds, cross-validation, comparisons and teaching."""
