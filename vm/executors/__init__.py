"""The three executors: `debug`, `bytecode` and `vm`."""
