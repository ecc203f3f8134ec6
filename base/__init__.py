"""What every layer uses and what knows nothing of programs: errors, files, locks, memory and imports."""
