"""Comparing the executors, finding the cause of a difference, and profiling."""
