"""The command-line interface, and `fit`, which is train.py as a Python function."""
