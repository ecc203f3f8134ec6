"""The reader of ONNX models. It makes a Relax module, with the prelude's lists and options."""
