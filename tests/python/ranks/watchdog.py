"""Shows the watchdog a failure of host work, which needs no GPU, as the only rank."""

import dcclient
import numpy as np
from dcclient.torch._lanes import Watchdog

world = dcclient.Context().join()
work = world.recv(np.zeros(1), 0, stream=world.stream)
Watchdog(lambda error: error).watch(work)
world.abort("on purpose")
world.context.close()
print("survived")
