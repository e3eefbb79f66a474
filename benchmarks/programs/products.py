"""Multiplies matrices for ever on so many threads, which share nothing. No training scales better than this."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import threadpoolctl

threads = int(sys.argv[1])
right = np.ones((2048, 2048), np.float32)
left = np.ones((math.ceil(4096 / threads), 2048), np.float32)
with threadpoolctl.threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
    while True:
        list(pool.map(np.matmul, [left] * threads, [right] * threads))
        print(f"update {threads * len(left)}", flush=True)
