"""From the text of a kernel to machine code, through Numba. Nothing here is imported until a kernel is needed."""
