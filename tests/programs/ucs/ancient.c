/* The libucp of a UCX that is too old for the daemon. It is never installed. */
__attribute__((visibility("default"))) void ucp_get_version(unsigned *major, unsigned *minor,
                                                            unsigned *patch);

void ucp_get_version(unsigned *major, unsigned *minor, unsigned *patch) {
    *major = 1;
    *minor = 12;
    *patch = 1;
}
