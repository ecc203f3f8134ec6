"""The converters of ONNX's operators, one file for each family. `converters.py` gives their contract."""
