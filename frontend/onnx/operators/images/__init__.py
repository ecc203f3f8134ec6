"""The converters of operators on tensors with spatial axes."""
