/* A libucp.so.0 that claims CUDA support, over the real one, which has none. It moves device
 * memory through host copies, and ends the process if it is used as no UCX may be. It is never
 * installed, and says nothing about speed.
 *
 *     UCX_SHIM_REAL      the real library, if it is not where it was at the build
 *     UCX_SHIM_REFUSES   1: device memory cannot be registered, as without nvidia-peermem
 *     UCX_SHIM_SILENT    1: it has EFA's transport, and like that never announces a message
 *     UCX_SHIM_LATE_MS   how long its thread takes to learn that a send from a device has ended
 *
 * At its end it prints how many bytes it moved from and to each device, and all together. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#include "daemon/fabric/library.h"
#pragma GCC visibility pop

#define MOST_DEVICES 32
#define INSIST(condition) ((condition) ? (void)0 : give_up(#condition))

/* A handle of device memory, whose address is odd so that it differs from the real ones. */
struct mapping {
    uintptr_t address;
    size_t size;
};

/* A transfer's copy on the host, and the caller's own parameters. */
struct bounce {
    ucp_request_param_t given;
    void *device;
    size_t size;
    char bytes[];
};

static void *library;
static struct dcd_ucx real;
static _Thread_local CUstream stream;
static _Atomic size_t sent[MOST_DEVICES], received[MOST_DEVICES], registered, contexts;

__attribute__((noreturn)) static void give_up(const char *condition) {
    fprintf(stderr, "UCX shim: false: %s\n", condition);
    abort();
}

__attribute__((constructor)) static void load(void) {
    const char *path = getenv("UCX_SHIM_REAL");
    library = dlopen(path ? path : REAL_UCP, RTLD_NOW | RTLD_NODELETE);
    INSIST(library);
#define LOAD(name) real.name = (__typeof__(real.name))dlsym(library, #name);
    DCD_UCX_FUNCTIONS(LOAD)
}

/* As older versions do, it keeps a stream in whatever context its thread had at first. */
static void copy(void *to, const void *from, size_t size) {
    INSIST(stream || cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
    INSIST(cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, size, stream) == CUDA_SUCCESS);
    INSIST(cuStreamSynchronize(stream) == CUDA_SUCCESS);
}

static ucs_status_t query(ucp_context_h context, ucp_context_attr_t *attributes) {
    ucs_status_t status = real.ucp_context_query(context, attributes);
    attributes->memory_types |= 1U << UCS_MEMORY_TYPE_CUDA;
    return status;
}

static ucs_status_t start(unsigned major, unsigned minor, const ucp_params_t *parameters,
                          const ucp_config_t *config, ucp_context_h *context) {
    ucs_status_t status = real.ucp_init_version(major, minor, parameters, config, context);
    contexts += status == UCS_OK;
    return status;
}

static int ordinal_of(const void *memory) {
    int ordinal = 0;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
    INSIST(cuPointerGetAttributes(1, &attribute, (void *[]){&ordinal}, (CUdeviceptr)memory) ==
           CUDA_SUCCESS);
    INSIST(ordinal >= 0 && ordinal < MOST_DEVICES);
    return ordinal;
}

static void print_traffic(void) {
    size_t all_sent = 0, all_received = 0;
    for (int i = 0; i < MOST_DEVICES; i++) {
        if (sent[i] || received[i])
            fprintf(stderr, "UCX shim: device %d sent %zu, received %zu\n", i, sent[i],
                    received[i]);
        all_sent += sent[i];
        all_received += received[i];
    }
    fprintf(stderr, "UCX shim: sent %zu, received %zu\n", all_sent, all_received);
}

static void clean_up(ucp_context_h context) {
    if (--contexts == 0) {
        INSIST(registered == 0);
        print_traffic();
    }
    real.ucp_cleanup(context);
}

static void print_info(ucp_context_h context, FILE *out) {
    real.ucp_context_print_info(context, out);
    if (getenv("UCX_SHIM_SILENT"))
        fputs("#      resource 9  :  md 9  dev 9  flags -- srd/efa0\n", out);
}

static ucs_status_t get_events(ucp_worker_h worker, int *fd) {
    if (!getenv("UCX_SHIM_SILENT"))
        return real.ucp_worker_get_efd(worker, fd);
    *fd = eventfd(0, EFD_CLOEXEC);
    return UCS_OK;
}

static struct mapping *mapping_of(ucp_mem_h handle) {
    return (uintptr_t)handle & 1 ? (struct mapping *)((char *)handle - 1) : NULL;
}

/* Older versions can tell only in the memory's own context. */
static bool is_allocated(const struct mapping *memory) {
    CUdeviceptr base = 0;
    size_t size = 0;
    CUcontext current = NULL, own = NULL;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_CONTEXT;
    return cuCtxGetCurrent(&current) == CUDA_SUCCESS &&
           cuPointerGetAttributes(1, &attribute, (void *[]){&own}, memory->address) ==
               CUDA_SUCCESS &&
           own == current && cuMemGetAddressRange(&base, &size, memory->address) == CUDA_SUCCESS &&
           memory->address + memory->size <= base + size;
}

static ucs_status_t map(ucp_context_h context, const ucp_mem_map_params_t *parameters,
                        ucp_mem_h *handle) {
    if (parameters->memory_type != UCS_MEMORY_TYPE_CUDA)
        return real.ucp_mem_map(context, parameters, handle);
    if (getenv("UCX_SHIM_REFUSES"))
        return UCS_ERR_IO_ERROR;
    struct mapping *memory = malloc(sizeof *memory);
    INSIST(memory);
    *memory = (struct mapping){(uintptr_t)parameters->address, parameters->length};
    INSIST(is_allocated(memory));
    *handle = (ucp_mem_h)((char *)memory + 1);
    registered++;
    return UCS_OK;
}

static ucs_status_t unmap(ucp_context_h context, ucp_mem_h handle) {
    struct mapping *memory = mapping_of(handle);
    if (!memory)
        return real.ucp_mem_unmap(context, handle);
    INSIST(is_allocated(memory));
    registered--;
    free(memory);
    return UCS_OK;
}

static struct bounce *bounce_for(const void *device, size_t size, ucp_request_param_t *parameters) {
    INSIST(parameters->op_attr_mask & UCP_OP_ATTR_FIELD_MEMH);
    const struct mapping *memory = mapping_of(parameters->memh);
    INSIST(memory && (uintptr_t)device >= memory->address &&
           (uintptr_t)device + size <= memory->address + memory->size);
    struct bounce *bounce = malloc(sizeof *bounce + size);
    INSIST(bounce);
    *bounce = (struct bounce){*parameters, (void *)device, size};
    parameters->op_attr_mask &= ~(uint32_t)UCP_OP_ATTR_FIELD_MEMH;
    parameters->memory_type = UCS_MEMORY_TYPE_HOST;
    parameters->user_data = bounce;
    return bounce;
}

/* The network may read at any time until now, so the device must still hold the same bytes. */
static void end_send(struct bounce *bounce, ucs_status_t status) {
    char *now = malloc(bounce->size);
    INSIST(now);
    copy(now, bounce->device, bounce->size);
    INSIST(memcmp(now, bounce->bytes, bounce->size) == 0);
    sent[ordinal_of(bounce->device)] += status == UCS_OK ? bounce->size : 0;
    free(now);
    free(bounce);
}

static void on_sent(void *request, ucs_status_t status, void *bounce) {
    ucp_request_param_t given = ((struct bounce *)bounce)->given;
    const char *late = getenv("UCX_SHIM_LATE_MS");
    if (late)
        usleep(1000 * (useconds_t)strtoul(late, NULL, 10));
    end_send(bounce, status);
    given.cb.send(request, status, given.user_data);
}

static ucs_status_ptr_t send_message(ucp_ep_h ep, unsigned id, const void *header,
                                     size_t header_size, const void *payload, size_t size,
                                     const ucp_request_param_t *given) {
    if (given->memory_type != UCS_MEMORY_TYPE_CUDA)
        return real.ucp_am_send_nbx(ep, id, header, header_size, payload, size, given);
    ucp_request_param_t parameters = *given;
    struct bounce *bounce = bounce_for(payload, size, &parameters);
    parameters.cb.send = on_sent;
    copy(bounce->bytes, payload, size);
    ucs_status_ptr_t request =
        real.ucp_am_send_nbx(ep, id, header, header_size, bounce->bytes, size, &parameters);
    if (!UCS_PTR_IS_PTR(request))
        end_send(bounce, UCS_PTR_STATUS(request));
    return request;
}

static void end_receive(struct bounce *bounce, ucs_status_t status) {
    if (status == UCS_OK) {
        copy(bounce->device, bounce->bytes, bounce->size);
        received[ordinal_of(bounce->device)] += bounce->size;
    }
    free(bounce);
}

static void on_received(void *request, ucs_status_t status, size_t size, void *bounce) {
    ucp_request_param_t given = ((struct bounce *)bounce)->given;
    end_receive(bounce, status);
    given.cb.recv_am(request, status, size, given.user_data);
}

static ucs_status_ptr_t receive(ucp_worker_h worker, void *data, void *payload, size_t size,
                                const ucp_request_param_t *given) {
    if (given->memory_type != UCS_MEMORY_TYPE_CUDA)
        return real.ucp_am_recv_data_nbx(worker, data, payload, size, given);
    ucp_request_param_t parameters = *given;
    struct bounce *bounce = bounce_for(payload, size, &parameters);
    parameters.cb.recv_am = on_received;
    ucs_status_ptr_t request =
        real.ucp_am_recv_data_nbx(worker, data, bounce->bytes, size, &parameters);
    if (!UCS_PTR_IS_PTR(request))
        end_receive(bounce, UCS_PTR_STATUS(request));
    return request;
}

static const struct dcd_ucx own = {.ucp_init_version = start,
                                   .ucp_context_query = query,
                                   .ucp_context_print_info = print_info,
                                   .ucp_worker_get_efd = get_events,
                                   .ucp_cleanup = clean_up,
                                   .ucp_mem_map = map,
                                   .ucp_mem_unmap = unmap,
                                   .ucp_am_send_nbx = send_message,
                                   .ucp_am_recv_data_nbx = receive};

/* Each function that the daemon looks up resolves to ours if there is one, else to the real one. */
// NOLINTBEGIN(bugprone-macro-parentheses): it declares functions
#define EXPORT(name)                                                      \
    __attribute__((used)) static __typeof__(name) *resolve_##name(void) { \
        return own.name ? own.name : real.name;                           \
    }                                                                     \
    __typeof__(name) name __attribute__((ifunc("resolve_" #name)));
// NOLINTEND(bugprone-macro-parentheses)
DCD_UCX_FUNCTIONS(EXPORT)

/* The daemon also looks up these internals, which it replaces or has to recognise. */
typedef void internal(void);
#define PASS_ON(name)                                             \
    __attribute__((used)) static internal *resolve_##name(void) { \
        return (internal *)dlsym(library, #name);                 \
    }                                                             \
    __attribute__((visibility("default"), ifunc("resolve_" #name))) internal name;
PASS_ON(ucp_ep_err_pending_purge)
PASS_ON(ucp_wireup_msg_progress)
