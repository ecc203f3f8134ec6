"""TVMScript, the syntax of Relax and of its kernels."""
