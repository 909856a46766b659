"""The experiments of speed.py."""
