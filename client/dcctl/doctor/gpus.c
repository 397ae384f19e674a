#include "client/dcctl/cli/output.h"
#include "client/dcctl/doctor/examination.h"
#include "client/dcctl/gpu/discovery.h"
#include "proto/base/text.h"
#include "proto/base/util.h"
#include "proto/cuda/advice.h"
#include "proto/cuda/queues.h"

#include <dcclient.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ENOUGH_QUEUES 8
#define HANG_REMEDY "Look for Xid errors in `dmesg`; the GPU may need a reset."

/* Opening a device tries the driver on both sides: in this process and in the daemon. */
static void check_driver(struct dcctl_examination *exam, const struct dcctl_gpus *gpus) {
    dc_context_options options = {.size = sizeof options,
                                  .socket = exam->connection.address.sun_path};
    dc_context *context = NULL;
    if (dc_open(0, &options, &context) == DC_OK) {
        dcctl_add_finding(exam, "driver", DCCTL_FINE,
                          dcctl_format("this process and the daemon can use GPU 0"), NULL);
        dc_close(context);
        return;
    }
    const char *remedy = "See that `nvidia-smi` works and CUDA_VISIBLE_DEVICES hides nothing; "
                         "restart dcd after a change of driver.";
    if (strstr(dc_last_error(), "cuda.driver_timeout"))
        remedy = HANG_REMEDY;
    else if (gpus->count && (*gpus->list[0].restriction || gpus->list[0].mig))
        remedy = "See the checks of the compute mode and of MIG.";
    else if (access("/dev/nvidiactl", R_OK | W_OK) < 0)
        remedy = "Load the driver, and join the group that owns /dev/nvidiactl.";
    else if (access("/dev/nvidia-uvm", F_OK) < 0)
        remedy = "Run `sudo nvidia-modprobe -u -c 0`, and restart dcd.";
    dcctl_add_finding(exam, "driver", DCCTL_BROKEN, dcctl_format("%s", dc_last_error()),
                      dcctl_format("%s", remedy));
}

static void check_compute_modes(struct dcctl_examination *exam, const struct dcctl_gpus *gpus) {
    char restricted[1000] = "";
    for (int i = 0; i < gpus->count; i++)
        if (*gpus->list[i].restriction)
            dcp_text_append(restricted, sizeof restricted, "GPU %d is %s, ", i,
                            gpus->list[i].restriction);
    if (*restricted)
        dcctl_add_finding(exam, "compute_mode", DCCTL_BROKEN,
                          dcctl_format("%s" DCP_CUDA_MODE_PROBLEM, restricted),
                          dcctl_format("Run " DCP_CUDA_MODE_REMEDY "."));
    else
        dcctl_add_finding(exam, "compute_mode", DCCTL_FINE,
                          dcctl_format("processes can share every GPU"), NULL);
}

static void check_mig(struct dcctl_examination *exam, const struct dcctl_gpus *gpus) {
    for (int i = 0; i < gpus->count; i++)
        if (gpus->list[i].mig) {
            dcctl_add_finding(
                exam, "mig", DCCTL_DOUBTFUL,
                dcctl_format("GPU %d is %s, and " DCP_CUDA_MIG_PROBLEM, i, gpus->list[i].name),
                dcctl_format("List " DCP_CUDA_MIG_REMEDY "."));
            return;
        }
    dcctl_add_finding(exam, "mig", DCCTL_FINE, dcctl_format("not in use"), NULL);
}

static void check_mps(struct dcctl_examination *exam) {
    char *control = dcctl_mps_control_path();
    if (access(control, F_OK) == 0)
        dcctl_add_finding(exam, "mps", DCCTL_FINE, dcctl_format("found %s", control), NULL);
    else
        dcctl_add_finding(
            exam, "mps", DCCTL_DOUBTFUL,
            dcctl_format("not running, so the daemon's kernels take turns with the ranks'"),
            dcctl_format("Run `nvidia-cuda-mps-control -d`, and dcd, as the job's own user."));
    free(control);
}

static void check_queues(struct dcctl_examination *exam, bool mps) {
    unsigned queues = dcp_cuda_hardware_queues(mps);
    bool enough = queues >= ENOUGH_QUEUES;
    dcctl_add_finding(exam, "queues", enough ? DCCTL_FINE : DCCTL_DOUBTFUL,
                      dcctl_format("a process started here has %u hardware queue%s%s", queues,
                                   queues == 1 ? "" : "s",
                                   enough ? "" : ", and a stream that waits for a peer holds one"),
                      enough ? NULL
                             : dcctl_format("Set " DCP_CUDA_QUEUES_VARIABLE
                                            " to %d or more, or leave it unset "
                                            "and start the job with `dcctl run`.",
                                            ENOUGH_QUEUES));
}

void dcctl_check_gpus(struct dcctl_examination *exam) {
    struct dcctl_gpus gpus;
    struct dcp_error error;
    dc_status status = dcctl_gpus_discover(&gpus, &error);
    if (status == DC_ERR_TIMEOUT) {
        dcctl_add_finding(exam, "driver", DCCTL_BROKEN, dcctl_format("%s", error.text),
                          dcctl_format(HANG_REMEDY));
        return;
    }
    size_t present = dcp_max(dcctl_count_files("/dev/nvidia[0-9]*"), (size_t)gpus.count);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && status != DC_OK && strstr(error.text, "CUDA_ERROR_NO_DEVICE")) {
        dcctl_add_finding(
            exam, "gpus", DCCTL_DOUBTFUL,
            dcctl_format("the driver shows none with CUDA_VISIBLE_DEVICES='%s'", visible),
            dcctl_format("Unset it, or list GPUs that `nvidia-smi -L` shows."));
        return;
    }
    if (present == 0) {
        if (exam->state)
            dcctl_add_finding(exam, "gpus", DCCTL_FINE, dcctl_format("none; host memory only"),
                              NULL);
        return;
    }
    if (exam->state && !cJSON_IsTrue(dcctl_item(exam->state, "cuda"))) {
        dcctl_add_finding(exam, "gpus", DCCTL_DOUBTFUL,
                          dcctl_format("%zu present, but dcd has no CUDA", present),
                          dcctl_format("Build dcd with nvcc on PATH and -Dcuda=enabled."));
        return;
    }
    dcctl_add_finding(exam, "gpus", DCCTL_FINE, dcctl_format("%zu present", present), NULL);
    if (exam->state)
        check_driver(exam, &gpus);
    check_mps(exam);
    if (gpus.count) {
        check_compute_modes(exam, &gpus);
        check_mig(exam, &gpus);
        check_queues(exam, gpus.list[0].mps);
    }
}
