#include <cudnn_config.h>
#include <stdio.h>

#if HAVE_CUDNN
#include <cudnn.h>
#endif

int main(void) {
#if HAVE_CUDNN
    size_t version = cudnnGetVersion();
    printf("built with cuDNN %s, and running with %zu.%zu\n", CUDNN_CONFIG_VERSION, version / 10000, version / 100 % 100);
#else
    puts("built without cuDNN");
#endif
    return 0;
}
