"""From a run of array operations to the IR of a kernel: loops over scalars, with a tape."""
