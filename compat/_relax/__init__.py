"""`tvm.relax` and `tvm.script`."""
