"""Triton kernels, and the PyTorch code that feeds them. Imported only when a GPU is asked for."""
