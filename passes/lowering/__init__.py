"""The passes that spell out what the executors need spelled out."""
