"""Parse files and tables into rows. loader.py is the entry point."""
