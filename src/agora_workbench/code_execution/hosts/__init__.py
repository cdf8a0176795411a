"""The machines that run kernels."""
