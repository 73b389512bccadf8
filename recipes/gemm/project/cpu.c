#include "gemm.h"

enum status multiply(const struct product *p, const char **message) {
    (void)message;
    for (long i = 0; i < p->m; i++) {
        double *row = p->c + i * p->n;
        for (long j = 0; j < p->n; j++) row[j] = 0;
        for (long l = 0; l < p->k; l++)
            for (long j = 0; j < p->n; j++) row[j] += p->a[i * p->k + l] * p->b[l * p->n + j];
    }
    return DONE;
}
