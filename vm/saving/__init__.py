"""The format of saved executables."""
