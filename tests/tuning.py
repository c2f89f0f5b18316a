"""Settings that make a process of the suite faster, and change no result.

Programs that a test starts, such as commands and the workers of tests/clusters, run without them.
"""

import ctypes
import gc
import platform

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3


def tune_process():
    # Compilers and graphs make millions of objects. At Python's default of 700, looking for cycles
    # among them takes a tenth of the time.
    gc.set_threshold(20_000)
    # Another tenth goes to page faults, if freed arrays are given back to the system at once.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 256 << 20)
        mallopt(M_TOP_PAD, 64 << 20)
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
