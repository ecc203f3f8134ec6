"""The passes that prepare the operands of products and convolutions."""
