// A seeded mix of allocator calls, threads, forks, exceptions, longjmp, signals and dlopen, that
// keeps its own count of what it allocates.
//
// Built with LIBRARY it is the code that makes the counted calls, and nothing else that allocates, so
// its category must equal its count. The program links one such library, and loads another now and then.
// Usage: random_calls SEED STEPS PLUGIN. With FORK in its environment it also forks, and with STACK_ABOVE
// some threads have their signal stack above their own. Each process ends
// with a line: its pid, then for each library live bytes, live blocks, allocations and bytes allocated.
#include "subject.h"
#include <atomic>
#include <cstdint>
#include <new>

struct Count {
    std::atomic<long> bytes, blocks, allocations, allocated;
};

enum class Kind { Malloc, New, NewArray, NewAligned };

struct Slot {
    std::atomic_flag is_taken;
    void *block;
    size_t size;
    Kind kind;
    // Null for a block that was inherited through a fork.
    Count *count;
};

using Operation = void(Slot &, Count &, uint64_t);
extern "C" Operation operate;

#ifdef LIBRARY
#include <malloc.h>

static const std::align_val_t ALIGNED{128};

static void note(Slot &slot, Count &count, void *block, size_t size, Kind kind) {
    if (slot.block && slot.count) slot.count->bytes -= slot.size, slot.count->blocks--;
    slot.block = keep(block), slot.size = size, slot.kind = kind, slot.count = &count;
    if (block) count.bytes += size, count.blocks++, count.allocations++, count.allocated += size;
}

static void allocate(Slot &slot, Count &count, uint64_t choice, size_t size) {
    void *block = nullptr;
    switch (choice % 12) {
    case 0: return note(slot, count, calloc(3, size), 3 * size, Kind::Malloc);
    case 1: return note(slot, count, realloc(nullptr, size + 1), size + 1, Kind::Malloc);
    case 2: return note(slot, count, memalign(256, size), size, Kind::Malloc);
    case 3: return note(slot, count, aligned_alloc(64, size * 64), size * 64, Kind::Malloc);
    case 4: CHECK(!posix_memalign(&block, 32, size + 1));
            return note(slot, count, block, size + 1, Kind::Malloc);
    case 5: return note(slot, count, operator new(size + 1), size + 1, Kind::New);
    case 6: return note(slot, count, operator new[](size + 1, std::nothrow), size + 1, Kind::NewArray);
    case 7: return note(slot, count, operator new(size * 128 + 128, ALIGNED), size * 128 + 128, Kind::NewAligned);
    case 8: return note(slot, count, strdup(&"a text of some length"[size % 20]), 22 - size % 20, Kind::Malloc);
    default: return note(slot, count, malloc(size), size, Kind::Malloc);
    }
}

extern "C" void operate(Slot &slot, Count &count, uint64_t random) {
    uint64_t choice = random >> 40;
    size_t size = (random >> 8) % (random % 50 ? 300 : 4000);
    if (!slot.block) return allocate(slot, count, choice, random % 997 ? size : size + 20000);
    if (slot.kind == Kind::Malloc && choice % 3 == 0) {
        if (choice % 31 == 0) return CHECK(!keep(calloc((size_t)keep((void *)(1UL << 40)), 1UL << 40)));
        size = size * (random % 89 ? 1 : 1000) + 1;
        return note(slot, count, realloc(slot.block, size), size, Kind::Malloc);
    }
    switch (slot.kind) {
    case Kind::Malloc: free(slot.block); break;
    case Kind::New: operator delete(slot.block, slot.size); break;
    case Kind::NewArray: operator delete[](slot.block); break;
    case Kind::NewAligned: operator delete(slot.block, ALIGNED); break;
    }
    note(slot, count, nullptr, 0, Kind::Malloc);
}

#else
#include <alloca.h>
#include <csetjmp>
#include <csignal>
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>

const size_t STACK = MIB, SLOTS = 500, THREADS = 3;

static Slot slots[SLOTS];
static Count counts[2];
static const char *plugin;
static long steps;
static bool can_fail_new;
static std::atomic<bool> is_done;
// The code of the libraries that allocate or that allocators call, which a handler must not re-enter.
static uintptr_t unsafe_code[32][2];

static thread_local uint64_t state;
static thread_local bool takes_interrupts;
static thread_local sigjmp_buf *escape;

static uint64_t next() {
    uint64_t mixed = state += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    return mixed ^ mixed >> 31;
}

static void call(Operation *operation, Count &count) {
    Slot &slot = slots[next() % SLOTS];
    if (slot.is_taken.test_and_set()) return;
    operation(slot, count, next());
    slot.is_taken.clear();
}

// Does the work under a frame of a random size, which keeps whatever earlier calls left there.
template <class Work> __attribute__((noinline)) static void at_some_depth(Work work) {
    void *unwritten = keep(alloca(next() % (next() % 4 ? 2000 : 70000)));
    work();
    keep(unwritten);
}

static void on_raised(int) {
    call(operate, counts[0]);
    if (escape) siglongjmp(*escape, 1);
}

// It may land anywhere, also between a call's entry probe and its return probe.
static void on_interrupt(int, siginfo_t *, void *context) {
    uintptr_t pc = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    bool is_safe = takes_interrupts;
    for (auto &code : unsafe_code) is_safe &= pc < code[0] || pc >= code[1];
    if (is_safe) at_some_depth([] { call(operate, counts[0]); });
}

static void abandon_a_call() {
    sigjmp_buf here;
    bool jumps = next() % 2, by_signal = !can_fail_new || next() % 2;
    escape = jumps ? &here : nullptr;
    if (!sigsetjmp(here, 1)) {
        try {
            if (by_signal) at_some_depth([] { raise(SIGUSR1); });
            else at_some_depth([] { keep(operator new((size_t)keep((void *)(1UL << 59)))); });
        } catch (std::bad_alloc &) {
        }
    }
    escape = nullptr;
}

static void step() {
    if (next() % 40 == 0) return abandon_a_call();
    takes_interrupts = true;
    at_some_depth([] { call(operate, counts[0]); });
    takes_interrupts = false;
}

static void use_plugin() {
    void *library = dlopen(plugin, RTLD_NOW);
    CHECK(library);
    auto *operation = (Operation *)dlsym(library, "operate");
    for (int i = 0; i < 20; i++) call(operation, counts[1]);
    CHECK(!dlclose(library));
}

static void report() {
    char line[256];
    int length = snprintf(line, sizeof line, "%d", getpid());
    for (Count &it : counts) {
        length += snprintf(line + length, sizeof line - length, " %ld %ld %ld %ld", it.bytes.load(),
                           it.blocks.load(), it.allocations.load(), it.allocated.load());
    }
    line[length++] = '\n';
    CHECK(write(1, line, length) == length);
}

static void fork_a_child() {
    int status;
    if (pid_t child = fork()) return CHECK(waitpid(child, &status, 0) == child && status == 0);
    for (Slot &slot : slots) slot.count = nullptr;
    for (Count &it : counts) it.bytes = it.blocks = it.allocations = it.allocated = 0;
    for (int i = 0; i < 300; i++) step();
    use_plugin();
    report();
    _exit(0);
}

struct Worker {
    pthread_t thread;
    // Three parts, with the thread's own stack in the middle.
    char *stacks;
    uint64_t seed;
    std::atomic<pid_t> id;
} static workers[THREADS];

static void *work(void *argument) {
    Worker &worker = *(Worker *)argument;
    state = worker.seed;
    uint64_t part = next() % (getenv("STACK_ABOVE") ? 3 : 2);
    stack_t signal_stack = {worker.stacks + part * STACK, 0, STACK};
    if (part != 1) CHECK(!sigaltstack(&signal_stack, nullptr));
    worker.id = gettid();
    for (long left = next() % (steps / 4); left; left--) step();
    worker.id = 0;
    return nullptr;
}

static void restart(Worker &worker) {
    pthread_attr_t attributes;
    if (worker.stacks) pthread_join(worker.thread, nullptr);
    else worker.stacks = (char *)mmap(nullptr, 3 * STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    worker.seed = next();
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, worker.stacks + STACK, STACK);
    CHECK(!pthread_create(&worker.thread, &attributes, work, &worker));
}

static void *interrupt_others(void *) {
    while (!is_done) {
        tgkill(getpid(), getpid(), SIGUSR2);
        for (Worker &worker : workers)
            if (pid_t id = worker.id) tgkill(getpid(), id, SIGUSR2);
        usleep(300);
    }
    return nullptr;
}

static int note_unsafe_code(dl_phdr_info *file, size_t, void *listed) {
    bool is_ours = !*file->dlpi_name || strstr(file->dlpi_name, "libcounted");
    for (int i = 0; i < file->dlpi_phnum && !is_ours; i++) {
        auto &segment = file->dlpi_phdr[i];
        if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X)) continue;
        uintptr_t *code = unsafe_code[(*(int *)listed)++];
        code[0] = file->dlpi_addr + segment.p_vaddr, code[1] = code[0] + segment.p_memsz;
    }
    return 0;
}

int main(int argc, char **argv) {
    CHECK(argc == 4);
    state = strtoull(argv[1], nullptr, 10) << 32, steps = atol(argv[2]), plugin = argv[3];
    // Debian's mimalloc is built as C, and aborts where others throw.
    can_fail_new = !dlsym(RTLD_DEFAULT, "mi_malloc");
    std::set_new_handler([] { escape ? siglongjmp(*escape, 1) : throw std::bad_alloc(); });
    int listed = 0;
    dl_iterate_phdr(note_unsafe_code, &listed);
    struct sigaction raised = {}, interrupt = {};
    raised.sa_handler = on_raised, raised.sa_flags = SA_ONSTACK;
    interrupt.sa_sigaction = on_interrupt, interrupt.sa_flags = SA_ONSTACK | SA_SIGINFO | SA_RESTART;
    CHECK(!sigaction(SIGUSR1, &raised, nullptr) && !sigaction(SIGUSR2, &interrupt, nullptr));
    checkpoint("ready");

    pthread_t interrupter;
    CHECK(!pthread_create(&interrupter, nullptr, interrupt_others, nullptr));
    for (long i = 0; i < steps; i++) {
        uint64_t choice = next() % 1000;
        if (choice == 0 && getenv("FORK")) fork_a_child();
        else if (choice == 1) use_plugin();
        else if (choice < 4) restart(workers[next() % THREADS]);
        else step();
    }
    for (Worker &worker : workers)
        if (worker.stacks) pthread_join(worker.thread, nullptr);
    is_done = true;
    pthread_join(interrupter, nullptr);
    report();
    _exit(0);
}
#endif
