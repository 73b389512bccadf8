#include "gemm.h"

#ifdef BLAS_MKL
#include <mkl_cblas.h>
#else
#include <cblas.h>
#endif

enum status multiply(const struct product *p, const char **message) {
    (void)message;
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, p->m, p->n, p->k, 1, p->a, p->k, p->b, p->n, 0, p->c, p->n);
    return DONE;
}
