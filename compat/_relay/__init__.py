"""`tvm.relay`."""
