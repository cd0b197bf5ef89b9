"""Reads a cubin, and writes one of its kernels in the form that the interpreter loads."""
