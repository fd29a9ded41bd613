// Runs the blocks of a launch one after another, and checks each access and each barrier.
#include "runtime.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define INLINE static inline __attribute__((always_inline))

enum { ILLEGAL_ADDRESS = 700, MISALIGNED_ADDRESS = 716, LAUNCH_FAILED = 719 };
enum { REGIONS = 1 << 20, MAX_SHARED = 228 << 10 };
enum Readers { ONE_THREAD, ONE_WARP, MANY_WARPS };

typedef union {
    struct {
        u64 thread : 10, readers : 2, line : 18, time : 34;
    };
    u64 bits;  // For writing: the compiler stores the fields one by one, which is far slower.
} Stamp;

typedef struct {
    Stamp write, read;
} Cell;

typedef struct {
    u8* data;
    u64 size;
    Cell *words, *bytes;  // The shadows. Accesses narrower than a word go in the second.
} Region;

Launch launch;
char message[512];

static u8 shared_data[MAX_SHARED] __attribute__((aligned(16)));
static Region regions[REGIONS], shared = {shared_data, MAX_SHARED};
static Thread threads[1024], *current;
static jmp_buf on_fault;
// The clock ticks at each barrier and each block, so the shadows never need clearing.
static u64 now, launch_start, block_start, last_barrier;

void fault(int code, u32 line, const char* format, ...) {
    u64* block = launch.ctaid;
    u32* tid = current->tid;
    int used =
        sprintf(message, "block (%lu, %lu, %lu), thread (%u, %u, %u), PTX line %u: ", block[0],
                block[1], block[2], tid[0], tid[1], tid[2], line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + used, sizeof message - used, format, arguments);
    va_end(arguments);
    longjmp(on_fault, code);
}

void set_region(u64 address, u8* data, u64 size) {
    Region* region = &regions[address >> OFFSET_BITS];
    free(region->words);
    free(region->bytes);
    *region = (Region){data, size};
}

static const char* const VERBS[] = {"read", "write", "atomic"};

// Whether nothing orders an earlier access before what the current thread does now.
INLINE int concurrent(Stamp earlier, u64 since) {
    if (earlier.time < since) return 0;
    if (earlier.time < block_start) return 1;
    if (earlier.time < last_barrier) return 0;
    if (earlier.readers == ONE_THREAD && earlier.thread == current->index) return 0;
    if (earlier.readers == MANY_WARPS || earlier.thread / 32 != current->index / 32) return 1;
    return earlier.time >= current->last_met[earlier.thread % 32];
}

__attribute__((noreturn, cold)) static void report_race(Stamp earlier, enum Access was,
                                                        enum Access is, Region* region, u64 offset,
                                                        u32 line) {
    fault(LAUNCH_FAILED, line,
          "race in %s memory: %s at offset %lu after a %s by thread %u%s of %s block at line %u",
          region == &shared ? "shared" : "global", VERBS[is], offset, VERBS[was], earlier.thread,
          earlier.readers ? " and others" : "", earlier.time < block_start ? "another" : "this",
          earlier.line);
}

INLINE void check_cells(Region* region, Cell* cells, u32 unit, int record, u64 offset, u32 size,
                        enum Access access, u32 line) {
    u64 since = region == &shared ? block_start : launch_start;
    u64 stamp = current->index | (line & 0x3FFFF) << 12 | now << 30;
    for (Cell* cell = cells + offset / unit; cell <= cells + (offset + size - 1) / unit; cell++) {
        if (concurrent(cell->write, since))
            report_race(cell->write, WRITE, access, region, offset, line);
        Stamp read = cell->read;
        int other_readers = concurrent(read, since);
        if (access == WRITE && other_readers) report_race(read, READ, access, region, offset, line);
        if (!record) continue;
        if (access == WRITE) {
            cell->write.bits = stamp;
        } else if (!other_readers) {
            cell->read.bits = stamp;
        } else if (read.time >= block_start && read.readers != MANY_WARPS) {
            enum Readers readers = read.thread / 32 == current->index / 32 ? ONE_WARP : MANY_WARPS;
            cell->read.bits = stamp | readers << 10;
        }
    }
}

INLINE void check_races(Region* region, u64 offset, u32 size, enum Access access, u32 line) {
    if (!region->words) region->words = calloc(region->size / 4 + 1, sizeof(Cell));
    if (!region->bytes && size < 4) region->bytes = calloc(region->size, sizeof(Cell));
    check_cells(region, region->words, 4, size >= 4, offset, size, access, line);
    if (region->bytes) check_cells(region, region->bytes, 1, size < 4, offset, size, access, line);
}

INLINE void check_range(const char* space, u64 offset, u32 size, u64 limit, enum Access access,
                        u32 line) {
    if (offset >= limit || offset + size > limit)
        fault(ILLEGAL_ADDRESS, line, "%s %s of %u bytes out of bounds: offset %ld of %lu", space,
              VERBS[access], size, offset, limit);
    if (offset & (size - 1))
        fault(MISALIGNED_ADDRESS, line, "%s %s of %u bytes misaligned: offset %lu", space,
              VERBS[access], size, offset);
}

void* in_global(u64 address, u32 size, enum Access access, u32 line) {
    u64 number = ((address >> (OFFSET_BITS - 1)) + 1) / 2;  // The nearest, to name an underrun.
    u64 offset = address - (number << OFFSET_BITS);
    if (number >= REGIONS || !regions[number].data)
        fault(ILLEGAL_ADDRESS, line, "global %s out of bounds: %#lx is in no live allocation",
              VERBS[access], address);
    Region* region = &regions[number];
    check_range("global", offset, size, region->size, access, line);
    if (launch.check_global_races) check_races(region, offset, size, access, line);
    return region->data + offset;
}

void* in_shared(u64 address, u32 size, enum Access access, u32 line) {
    s32 offset = address;  // The card computes shared addresses in 32 bits.
    check_range("shared", offset, size, launch.shared_size, access, line);
    check_races(&shared, offset, size, access, line);
    return shared_data + offset;
}

void* in_local(u64 address, u32 size, enum Access access, u32 line) {
    check_range("local", address, size, launch.local_size, access, line);
    return current->local + address;
}

void* in_generic(u64 address, u32 size, enum Access access, u32 line) {
    u64 window = address >> OFFSET_BITS << OFFSET_BITS;
    if (window == SHARED_WINDOW) return in_shared(address - window, size, access, line);
    if (window == LOCAL_WINDOW) return in_local(address - window, size, access, line);
    return in_global(address, size, access, line);
}

#define EACH_LANE(lanes) \
    for (u32 rest = lanes, i; rest && (i = __builtin_ctz(rest), 1); rest &= rest - 1)

static void shuffle(Thread* warp, int lane, u32 members) {
    Thread* t = current = &warp[lane];
    int b = t->lane & 31, segment = t->clamp >> 8 & 31;
    int bound = (lane & segment) | (t->clamp & 31 & ~segment);
    int source = t->state == UP     ? lane - b
                 : t->state == DOWN ? lane + b
                 : t->state == BFLY ? lane ^ b
                                    : (lane & segment) | (b & ~segment);
    t->valid = t->state == UP ? source >= bound : source <= bound;
    if (!t->valid) source = lane;
    if ((t->mask & ~members) >> source & 1)
        fault(LAUNCH_FAILED, t->line, "shuffle from lane %d, which has exited", source);
    t->result = members >> source & 1 ? warp[source].value : ~0u;
}

// Completes the collective that `lane` waits in if all have come, and returns those lanes.
static u32 release_lanes(Thread* warp, int lane, u32 alive) {
    Thread* t = current = &warp[lane];
    u32 state = t->state, members = t->mask & alive, ballot = 0;
    if (!(members >> lane & 1)) fault(LAUNCH_FAILED, t->line, "the mask leaves out its own lane");
    EACH_LANE(members) {
        if (warp[i].state != state || warp[i].mask != t->mask) return 0;
        ballot |= (warp[i].value & 1) << i;
    }
    if (state == WARP_BARRIER) {
        u64 met[32];
        now++;
        for (int i = 0; i < 32; i++) met[i] = t->mask >> i & 1 ? now : 0;
        EACH_LANE(members) {
            for (int j = 0; j < 32; j++) warp[i].last_met[j] = met[j] ?: warp[i].last_met[j];
        }
    } else if (state == VOTE) {
        EACH_LANE(members) { warp[i].result = ballot, warp[i].valid = ballot == members; }
    } else {
        EACH_LANE(members) { shuffle(warp, i, members); }
    }
    EACH_LANE(members) { warp[i].state = READY; }
    return members;
}

// Runs a warp until each lane has exited or come to a block barrier.
static void run_warp(Thread* warp, int lanes) {
    for (;;) {
        u32 alive = 0, waiting = 0, released = 0;
        for (int i = 0; i < lanes; i++) {
            if (warp[i].state == READY) launch.run(current = &warp[i]);
            alive |= (u32)(warp[i].state != EXITED) << i;
            waiting |= (u32)(warp[i].state > BARRIER) << i;
        }
        if (!waiting) return;
        EACH_LANE(waiting) {
            if (!(released >> i & 1)) released |= release_lanes(warp, i, alive);
        }
        if (!released)
            fault(LAUNCH_FAILED, current->line, "deadlock: not all of lanes %#x come here",
                  current->mask);
    }
}

// As on the card, a barrier does not wait for threads that have exited.
static int release_block(int size) {
    Thread* first = NULL;
    u32 arrived = 0, votes = 0;
    for (current = threads; current < threads + size; current++) {
        if (current->state == EXITED) continue;
        first = first ?: current;
        if (current->line != first->line)
            fault(LAUNCH_FAILED, current->line, "deadlock: thread %u is at the barrier of line %u",
                  first->index, first->line);
        arrived++, votes += current->value;
    }
    for (Thread* t = threads; t < threads + size; t++)
        if (t->state != EXITED) t->state = READY, t->result = votes, t->valid = votes == arrived;
    last_barrier = ++now;
    return arrived;
}

static void run_block(int size, u8* storage, u64 stride) {
    block_start = last_barrier = ++now;
    memset(shared_data, 0xFF, launch.shared_size);
    for (int i = 0; i < size; i++) {
        Thread* t = &threads[i];
        t->state = READY, t->resume = launch.entry, t->index = i;
        t->tid[0] = i % launch.ntid[0];
        t->tid[1] = i / launch.ntid[0] % launch.ntid[1];
        t->tid[2] = i / launch.ntid[0] / launch.ntid[1];
        t->registers = (Register*)(storage + i * stride);
        t->local = (u8*)(t->registers + launch.registers);
        memset(t->local, 0xFF, launch.local_size);
        memcpy(t->local + launch.parameter_start, launch.parameters, launch.parameter_size);
    }
    do {
        for (int i = 0; i < size; i += 32) run_warp(threads + i, size - i < 32 ? size - i : 32);
    } while (release_block(size));
}

// Returns a CUresult. After a fault, `message` says what happened.
int run_grid(const Launch* request) {
    static u8* storage;
    static u64 capacity;
    launch = *request;
    int size = launch.ntid[0] * launch.ntid[1] * launch.ntid[2];
    // An odd number of cache lines keeps the threads out of each other's cache sets.
    u64 stride = ((launch.registers * sizeof(Register) + launch.local_size + 63) / 64 | 1) * 64;
    if (size * stride > capacity) storage = realloc(storage, capacity = size * stride);
    int code = setjmp(on_fault);
    if (code) return code;
    launch_start = ++now;
    u64 *block = launch.ctaid, *grid = launch.nctaid;
    for (block[2] = 0; block[2] < grid[2]; block[2]++)
        for (block[1] = 0; block[1] < grid[1]; block[1]++)
            for (block[0] = 0; block[0] < grid[0]; block[0]++) run_block(size, storage, stride);
    return 0;
}
