"""The pass that finds layers which a program spells out, and gives them their own kernels."""
