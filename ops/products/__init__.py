"""Sums of products, and the tiles of vectors that compute them."""
