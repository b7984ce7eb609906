"""Preprocessing for one run: splits, span alignment, slot values and data validation."""
