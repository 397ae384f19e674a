"""Shows the watchdog a failure of host work, which needs no GPU, as the only rank."""

import sys
import time

import dcclient
import numpy as np
from dcclient.torch._watchdog import Watchdog

world = dcclient.Context().join()
watchdog = Watchdog(lambda error: error)
print("started")
if sys.argv[1] == "replay":
    watchdog.patrol(world)
    world.abort("on purpose")
    time.sleep(60)
watchdog.watch(world.recv(np.zeros(1), 0, stream=world.stream))
if sys.argv[1] == "exception":
    raise KeyError("on purpose")
world.abort("on purpose")
world.context.close()
print("survived")
