/* The layouts inside DLPack's two kinds of capsule, as far as the package reads them. */
#include <stdint.h>

struct dlpack_tensor {
    char *data;
    int32_t device_type;
    int32_t device;
    int32_t ndim;
    uint8_t type_code;
    uint8_t type_bits;
    uint16_t type_lanes;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL: contiguous */
    uint64_t byte_offset;
};

struct dlpack_versioned {
    uint32_t major;
    uint32_t minor;
    void *manager;
    void *deleter;
    uint64_t flags;
    struct dlpack_tensor tensor;
};
