"""What is computed from kernels, written once for all engines."""
