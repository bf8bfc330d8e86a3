/* Maps a library from a FUSE file system of its own, which then hangs or refuses.
 *
 * Usage: hung_library hang|refuse LIBRARY EMPTY_DIRECTORY. The mount is in a namespace of its own.
 * At each step it keeps a block through the library, and one of 1 MiB by itself. */
#include "subject.h"
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>

static int device, library;

static void reply(const struct fuse_in_header *request, int error, const void *body, size_t size) {
    struct fuse_out_header header = {sizeof header + size, -error, request->unique};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)body, size}};
    CHECK(writev(device, parts, 2) > 0);
}

static struct fuse_attr attributes(uint64_t node) {
    int mode = node == FUSE_ROOT_ID ? S_IFDIR : S_IFREG;
    return (struct fuse_attr){.ino = node, .size = lseek(library, 0, SEEK_END), .mode = mode | 0755};
}

static void answer(int refuses) {
    static char message[MIB], data[MIB];
    CHECK(read(device, message, sizeof message) > 0);
    const struct fuse_in_header *request = (void *)message;
    const struct fuse_read_in *range = (void *)(request + 1);
    struct fuse_init_out init = {.major = 7, .minor = 31, .max_write = 4096};
    struct fuse_entry_out entry = {.nodeid = 2, .attr = attributes(2)};
    struct fuse_attr_out status = {.attr = attributes(request->nodeid)};
    struct fuse_open_out opened = {.open_flags = FOPEN_KEEP_CACHE};
    switch (request->opcode) {
    case FUSE_INIT: return reply(request, 0, &init, sizeof init);
    case FUSE_LOOKUP: return reply(request, 0, &entry, sizeof entry);
    case FUSE_GETATTR: return reply(request, 0, &status, sizeof status);
    case FUSE_OPEN: return reply(request, refuses ? EIO : 0, &opened, refuses ? 0 : sizeof opened);
    case FUSE_READ: return reply(request, 0, data, pread(library, data, range->size, range->offset));
    case FUSE_FORGET: case FUSE_BATCH_FORGET: case FUSE_INTERRUPT: return;
    default: return reply(request, ENOSYS, NULL, 0);
    }
}

/* Works until a byte comes from the subject, and ends with the subject. */
static void serve(int subject, int hangs) {
    struct pollfd ends[] = {{subject, POLLIN, 0}, {device, POLLIN, 0}};
    int is_broken = 0;
    char byte;
    while (poll(ends, is_broken && hangs ? 1 : 2, -1) > 0) {
        if (!ends[0].revents) answer(is_broken);
        else if (read(subject, &byte, 1) != 1) break;
        else is_broken = 1;
    }
    _exit(0);
}

int main(int argc, char **argv) {
    char text[4096];
    int to_server[2];
    CHECK(argc == 4 && !unshare(CLONE_NEWNS) && !mount("", "/", "", MS_REC | MS_PRIVATE, NULL));
    device = open("/dev/fuse", O_RDWR), library = open(argv[2], O_RDONLY);
    snprintf(text, sizeof text, "fd=%d,rootmode=40000,user_id=0,group_id=0", device);
    CHECK(!mount("test", argv[3], "fuse", 0, text) && !pipe(to_server));
    if (!fork()) close(to_server[1]), serve(to_server[0], !strcmp(argv[1], "hang"));
    close(device);

    snprintf(text, sizeof text, "%s/libremote.so", argv[3]);
    void (*keep_blocks)(void) = dlsym(dlopen(text, RTLD_NOW), "keep_blocks");
    CHECK(keep_blocks);
    keep_blocks();
    /* If the kernel took the library's pages back, this process would hang too. */
    CHECK(!mlockall(MCL_CURRENT | MCL_ONFAULT));
    CHECK(write(to_server[1], "", 1) == 1);
    for (;;) {
        checkpoint("mapped");
        keep_blocks();
        keep(malloc(MIB));
    }
}
