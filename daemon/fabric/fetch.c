#include "daemon/fabric/fetch.h"

#include "daemon/fabric/library.h"
#include "proto/base/util.h"

#include <pthread.h>

__attribute__((visibility("default"))) ucs_status_t
uct_md_mem_reg(void *domain, void *address, size_t size, unsigned flags, void **key);
__attribute__((visibility("default"))) ucs_status_t uct_md_mem_dereg(void *domain, void *key);

static _Thread_local struct dcd_keys *recording;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct dcp_list loans = {&loans, &loans};

void dcd_keys_record(struct dcd_keys *keys) {
    recording = dcd_ucx_originals.is_oldest ? keys : NULL;
}

void dcd_keys_lend(struct dcd_loan *loan, const struct dcd_keys *keys, const void *target,
                   size_t size) {
    if (!keys->count)
        return;
    *loan = (struct dcd_loan){.keys = keys, .target = target, .size = size};
    pthread_mutex_lock(&lock);
    dcp_list_append(&loans, &loan->link);
    pthread_mutex_unlock(&lock);
}

void dcd_keys_take_back(struct dcd_loan *loan) {
    if (!loan->keys)
        return;
    pthread_mutex_lock(&lock);
    dcp_list_remove(&loan->link);
    pthread_mutex_unlock(&lock);
    loan->keys = NULL;
}

static void *key_in(const struct dcd_loan *loan, const void *domain) {
    for (unsigned i = 0; i < loan->keys->count; i++)
        if (loan->keys->keys[i].domain == domain)
            return loan->keys->keys[i].key;
    return NULL;
}

static void *borrow(const void *domain, const void *address, size_t size) {
    void *key = NULL;
    pthread_mutex_lock(&lock);
    DCP_EACH (struct dcd_loan, loan, &loans)
        if (loan->target == address && loan->size == size && (key = key_in(loan, domain)))
            break;
    pthread_mutex_unlock(&lock);
    return key;
}

/* UCX lets go of a key before it ends the receive, so the loan is still there. */
static bool is_lent(const void *domain, const void *key) {
    bool found = false;
    pthread_mutex_lock(&lock);
    DCP_EACH (struct dcd_loan, loan, &loans)
        if ((found = key_in(loan, domain) == key))
            break;
    pthread_mutex_unlock(&lock);
    return found;
}

ucs_status_t uct_md_mem_reg(void *domain, void *address, size_t size, unsigned flags, void **key) {
    void *lent = recording ? NULL : borrow(domain, address, size);
    if (lent) {
        *key = lent;
        return UCS_OK;
    }
    ucs_status_t status = dcd_ucx_originals.mem_reg(domain, address, size, flags, key);
    if (status == UCS_OK && recording && recording->count < DCP_LENGTH(recording->keys))
        recording->keys[recording->count++] = (struct dcd_key){domain, *key};
    return status;
}

ucs_status_t uct_md_mem_dereg(void *domain, void *key) {
    return is_lent(domain, key) ? UCS_OK : dcd_ucx_originals.mem_dereg(domain, key);
}
