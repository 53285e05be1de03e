"""Ragged tensors. `read.py` checks the offsets, and the values are then converted as a dense tensor."""
