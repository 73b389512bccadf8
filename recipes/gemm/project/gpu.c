/* Runs the PTX kernel through the CUDA driver, which is loaded at run time. */
#include <dlfcn.h>
#include <stddef.h>

#include "gemm.h"

typedef unsigned long long address;
enum { THREADS = 256 };

/* Calls a driver function, given the types of its parameters, unless an earlier call has failed. */
#define CALL(name, types, ...) \
    if (!error) { \
        void *function = dlsym(driver, #name); \
        error = function ? ((int (*) types)function)(__VA_ARGS__) : -1; \
    }

static const char *describe(void *driver, int code) {
    const char *text = "the CUDA driver is too old";
    int error = code < 0;
    CALL(cuGetErrorString, (int, const char **), code, &text)
    return text ? text : "unknown CUDA error";
}

enum status multiply(const struct product *p, const char **message) {
    static void *driver, *context, *kernel;
    int error = 0, device = 0;
    if (!driver && !(driver = dlopen("libcuda.so.1", RTLD_NOW))) {
        *message = "the CUDA driver (libcuda.so.1) is not installed";
        return NO_DEVICE;
    }
    if (!context) {
        CALL(cuInit, (unsigned), 0)
        CALL(cuDeviceGet, (int *, int), &device, 0)
        if (error) {
            *message = describe(driver, error);
            return NO_DEVICE;
        }
        CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, device)
    }
    CALL(cuCtxSetCurrent, (void *), context)
    if (!kernel) {
        void *module = NULL;
        CALL(cuModuleLoadData, (void **, const void *), &module, p->kernel)
        CALL(cuModuleGetFunction, (void **, void *, const char *), &kernel, module, "gemm")
    }

    size_t cells = (size_t)p->m * p->n, size_c = sizeof(double) * cells;
    size_t size_a = sizeof(double) * p->m * p->k, size_b = sizeof(double) * p->k * p->n;
    address a = 0;
    CALL(cuMemAlloc_v2, (address *, size_t), &a, size_a + size_b + size_c)
    address b = a + size_a, c = b + size_b;
    int m = p->m, k = p->k, n = p->n;
    void *parameters[] = {&a, &b, &c, &m, &k, &n};
    CALL(cuMemcpyHtoD_v2, (address, const void *, size_t), a, p->a, size_a)
    CALL(cuMemcpyHtoD_v2, (address, const void *, size_t), b, p->b, size_b)
    CALL(cuLaunchKernel, (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **),
         kernel, (cells + THREADS - 1) / THREADS, 1, 1, THREADS, 1, 1, 0, NULL, parameters, NULL)
    CALL(cuMemcpyDtoH_v2, (void *, address, size_t), p->c, c, size_c)

    int failure = error;
    error = !a;
    CALL(cuMemFree_v2, (address), a)
    if (failure) *message = describe(driver, failure);
    return failure ? FAILED : DONE;
}
