"""The fused operators of ONNX Runtime's domain `com.microsoft`, as compositions of ours."""
