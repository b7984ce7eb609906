"""All of spotter but its classifier, which is the top-level spotter.py."""
