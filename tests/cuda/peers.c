/* Prints how many GPUs, counted from the first, all have peer access to each other. */
#include "tests/cuda/memory.h"

static bool reaches(int from, int to) {
    int can = 0;
    CU(cuDeviceCanAccessPeer(&can, from, to));
    return can;
}

static bool joins_the_earlier_ones(int device) {
    for (int earlier = 0; earlier < device; earlier++)
        if (!reaches(device, earlier) || !reaches(earlier, device))
            return false;
    return true;
}

int main(void) {
    int count = 0, peers = 0;
    CU(cuInit(0));
    CU(cuDeviceGetCount(&count));
    while (peers < count && joins_the_earlier_ones(peers))
        peers++;
    printf("%d\n", peers);
    return 0;
}
