"""Operators on tensors with spatial axes: convolutions, pools, resizing and boxes."""
