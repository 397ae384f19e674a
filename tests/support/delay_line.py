"""Usage: delay_line.py DEVICE SECONDS LOSS

Returns each packet to a TUN device, that much later, as netem would on a kernel that has it. It
loses a share of them, the same ones in every run, and prints a line for each of those.
"""

import collections
import fcntl
import os
import random
import select
import struct
import sys
import time

TUNSETIFF, IFF_TUN, IFF_NO_PI, IFF_VNET_HDR = 0x400454CA, 0x1, 0x1000, 0x4000
TUNSETOFFLOAD, TUN_F_CSUM, TUN_F_TSO4 = 0x400454D0, 0x1, 0x2

device, delay = os.open("/dev/net/tun", os.O_RDWR), float(sys.argv[2])
loss, chance = float(sys.argv[3]), random.Random(1)
flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR
fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", sys.argv[1].encode(), flags))
if not loss:  # up to 64 KiB of a stream then come as one packet, which lets Python keep up
    fcntl.ioctl(device, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4)
print("at attached", flush=True)
line = collections.deque()
while True:
    while line and line[0][0] <= time.monotonic():
        os.write(device, line.popleft()[1])
    patience = max(line[0][0] - time.monotonic(), 0) if line else None
    if select.select([device], [], [], patience)[0]:
        packet = os.read(device, 1 << 17)
        if chance.random() < loss:
            print("lost", flush=True)
        else:
            line.append((time.monotonic() + delay, packet))
