"""Metrics, error analysis, explanations, plots, and the CSV file for annotation."""
