"""Text to frames, from a run or an export: `Predictor`. An export needs no torch."""
