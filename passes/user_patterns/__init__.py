"""Match and rewrite by the patterns that users write. What a replacement means is their affair."""
