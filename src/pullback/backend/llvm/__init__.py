"""Prints the IR of a kernel as LLVM, and compiles it. Nothing here is imported until a kernel is needed."""
