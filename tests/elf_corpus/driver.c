// Usage: driver LIBRARY. Loads LIBRARY, checks the program headers that the loader reports against the file,
// prints the start of its build ID and the page size, and calls `run_probe` if LIBRARY defines it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int check_program_headers(struct dl_phdr_info *object, size_t size, void *path) {
    if (strcmp(object->dlpi_name, path) != 0) return 0;
    int file = open(path, O_RDONLY);
    ElfW(Ehdr) header;
    if (pread(file, &header, sizeof header, 0) != sizeof header || header.e_phnum != object->dlpi_phnum) return -1;
    for (int index = 0; index < header.e_phnum; index++) {
        ElfW(Phdr) segment;
        if (pread(file, &segment, sizeof segment, header.e_phoff + index * sizeof segment) != sizeof segment) return -1;
        if (memcmp(&segment, &object->dlpi_phdr[index], sizeof segment) != 0) return -1;
        if (segment.p_type != PT_NOTE) continue;
        const char *note = (const char *)(object->dlpi_addr + segment.p_vaddr);
        const char *end = note + segment.p_filesz;
        while (segment.p_align == 4 && note < end) {
            const ElfW(Nhdr) *fields = (const ElfW(Nhdr) *)note;
            const char *descriptor = note + sizeof *fields + (fields->n_namesz + 3) / 4 * 4;
            if (fields->n_type == NT_GNU_BUILD_ID) printf("build ID %08x\n", *(const unsigned *)descriptor);
            note = descriptor + (fields->n_descsz + 3) / 4 * 4;
        }
    }
    return 1;
}

int main(int argc, char **argv) {
    printf("page size %d\n", getpagesize());
    void *library = dlopen(argv[1], RTLD_NOW);
    if (!library) return 2;
    if (dl_iterate_phdr(check_program_headers, argv[1]) != 1) return 3;
    int (*run_probe)(void) = (int (*)(void))dlsym(library, "run_probe");
    int status = run_probe ? run_probe() : 0;
    fflush(stdout);
    _exit(status);
}
