#pragma once

/* c = a b, where a is m by k, b is k by n, and all lie row by row. */
struct product {
    int m, k, n;
    const double *a, *b;
    double *c;
    /* The PTX text, for the gpu backend. */
    const char *kernel;
};

enum status { DONE, NO_DEVICE, FAILED };

/* Unless it is DONE, `*message` says why. */
enum status multiply(const struct product *product, const char **message);
