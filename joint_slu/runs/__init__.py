"""The run directory: its files, saving and resuming, and the formats of older releases."""
