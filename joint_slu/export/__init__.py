"""Export a run to ONNX. `python -m export` runs command.py."""
