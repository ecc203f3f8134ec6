"""What machine code runs on: a call's stack and heap, the threads and the ticker."""
