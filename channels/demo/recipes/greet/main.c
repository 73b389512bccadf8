#include <stdio.h>

const char *greeting(void);

int main(void) { return printf("%s, world\n", greeting()) < 0; }
