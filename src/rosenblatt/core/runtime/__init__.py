"""The interfaces to Numba, LLVM, threads and the process's resource limits."""
