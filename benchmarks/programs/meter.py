"""Runs a command, and then prints its seconds, its CPU seconds and its peak memory in kilobytes.

Linux counts the memory of a parent into the peak of its child. So the parent has to be as small as this.
"""

import os
import sys
import time

started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("usage", time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
