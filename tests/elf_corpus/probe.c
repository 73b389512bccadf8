// An executable or library, in C or C++, that uses its data, `.bss`, thread-local storage, heap and unwind tables.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifndef DATA_SIZE
#define DATA_SIZE 8
#endif
#ifndef BSS_SIZE
#define BSS_SIZE 8192
#endif

char data[DATA_SIZE] = {1};
char bss[BSS_SIZE];
__thread int thread_local_value = 3;

#ifdef __cplusplus
extern "C" int run_probe(void);

static int get_seven(void) {
    try {
        throw 7;
    } catch (int value) {
        return value;
    }
}
#else
static int get_seven(void) { return 7; }
#endif

int run_probe(void) {
    int sum = data[0] + bss[BSS_SIZE - 1] + thread_local_value + get_seven();
    for (int index = 0; index < 8192; index++) sum += bss[index]++;
    char *heap = (char *)sbrk(1 << 20);
    if (heap != (char *)-1) heap[0] = heap[(1 << 20) - 1] = 1;
    printf("sum %d\n", sum);
    return sum != 11;
}

int main(void) { return run_probe(); }
