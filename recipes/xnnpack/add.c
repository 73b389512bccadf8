/* Runs the add operator, with a clamp, and compares its result. */
#include <stdio.h>
#include <xnnpack.h>

enum { COUNT = 100 };

int main(void) {
    /* Kernels may read a little past the end of their inputs. */
    float a[COUNT + XNN_EXTRA_BYTES] = {0}, b[COUNT + XNN_EXTRA_BYTES] = {0}, sum[COUNT];
    for (int i = 0; i < COUNT; i++) a[i] = i, b[i] = 2 * i;
    size_t shape = COUNT;
    xnn_operator_t add;
    if (xnn_initialize(NULL) || xnn_create_add_nd_f32(0, 150, 0, &add)) return 1;
    if (xnn_setup_add_nd_f32(add, 1, &shape, 1, &shape, a, b, sum, NULL) || xnn_run_operator(add, NULL)) return 2;
    for (int i = 0; i < COUNT; i++)
        if (sum[i] != (i < 50 ? 3 * i : 150)) return 3;
    return puts("the sums match") < 0;
}
