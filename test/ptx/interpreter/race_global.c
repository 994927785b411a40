// Finds races in global memory. Nothing orders the blocks of a launch, so two of them may touch the same byte
// only if both read it, or both update it atomically. A byte carries the stamp of the first block to touch
// it, which every later block checks. The order in which blocks run therefore makes no difference.
#include <string.h>

#include "warp.h"

// From its highest bits down: the block's turn, an instruction for the message, and all the uses that the
// block has made of the byte. An untouched byte has 0.
typedef u64 Stamp;
enum { USE_BITS = 3, TURN_SHIFT = 32 };
#define TURN (UINT64_MAX << TURN_SHIFT)

// Two blocks race if their uses together come to CLASH or more.
enum { BY_READ = 1, BY_ATOMIC = 2, CLASH = BY_READ | BY_ATOMIC, BY_WRITE = 4, USES = (1 << USE_BITS) - 1 };

// Only the pages that this launch has touched have stamps. An access is aligned to its width, so one stamp
// can stand for as many bytes as the page's narrowest access has had.
enum { PAGE_BYTES = 4096 };
#define PAGES (ARENA_BYTES / PAGE_BYTES)

typedef struct {
    Stamp *stamps;
    u32 launch, width_log2;
} Page;

typedef struct {
    u32 x, y, z;
} BlockIndex;

static Page *pages;
static Stamp *pool, *pool_top;  // each launch takes its stamps from the start again
static u32 this_launch;
static LIST(BlockIndex) blocks;  // by turn; the last is running

void begin_global_launch(void) {
    if (!pages) pages = reserve_memory(PAGES * sizeof(Page)), pool = reserve_memory(ARENA_BYTES);
    this_launch++, blocks.count = 0, pool_top = pool;
}

void begin_global_block(const Block *block) {
    APPEND(blocks, (BlockIndex){block->index[0], block->index[1], block->index[2]});
}

// ---- Stamps ----

// Gives the page a stamp for every 2^width_log2 bytes: a copy of the wider one that it had, if any.
static void divide_page(Page *page, u32 width_log2) {
    u32 count = PAGE_BYTES >> width_log2;
    if (page->launch == this_launch)
        for (u32 i = 0; i < count; i++) pool_top[i] = page->stamps[i >> (page->width_log2 - width_log2)];
    else
        memset(pool_top, 0, count * sizeof(Stamp));
    *page = (Page){pool_top, this_launch, width_log2};
    pool_top += count;
}

static Stamp new_stamp(const Warp *warp, Access access) {
    u64 use = access.kind == READ ? BY_READ : access.kind == ATOMIC ? BY_ATOMIC : BY_WRITE;
    u64 instruction = warp->in - warp->block->launch->kernel->code.items;
    return (u64)(blocks.count - 1) << TURN_SHIFT | instruction << USE_BITS | use;
}

// This and merge have no branches, so that the loops over them become vector instructions.
static bool races(Stamp earlier, Stamp stamp) {
    return (earlier != 0) & (earlier < (stamp & TURN)) & (((earlier | stamp) & USES) >= CLASH);
}

// Where there is no race, only the byte's first block can add a use. The strongest one names the instruction.
static Stamp merge(Stamp earlier, Stamp stamp) {
    return ((stamp & USES) > (earlier & USES) ? stamp : earlier) | ((earlier | stamp) & USES);
}

// ---- Checking ----

static void report_race(const Warp *warp, int lane, Access access, u64 address, Stamp earlier) {
    static const char *const DOES[] = {[READ] = "reads", [WRITE] = "writes", [ATOMIC] = "atomically updates"};
    static const char *const DID[] = {
        [BY_READ] = "read", [BY_ATOMIC] = "atomically updated", [CLASH] = "read, and atomically updated"};
    const Kernel *kernel = warp->block->launch->kernel;
    BlockIndex other = blocks.items[earlier >> TURN_SHIFT];
    lane_fault(warp, lane,
               "a global-memory race between blocks: this %s %s, which block (%u, %u, %u) %s at %s",
               DOES[access.kind], explain_address(address), other.x, other.y, other.z,
               earlier & BY_WRITE ? "wrote" : DID[earlier & USES],
               source_lines(kernel, &kernel->code.items[(earlier & ~TURN) >> USE_BITS]));
}

static Page *page_of(u64 address) { return &pages[address / PAGE_BYTES % PAGES]; }

static Stamp *stamp_at(const Page *page, u64 address) {
    return page->stamps + (address % PAGE_BYTES >> page->width_log2);
}

static void check_each_byte(const Warp *warp, int lane, Access access, u64 start) {
    for (u64 address = start; address < start + access.bytes; address++) {
        Stamp earlier = *stamp_at(page_of(address), address);
        if (races(earlier, new_stamp(warp, access))) report_race(warp, lane, access, address, earlier);
    }
}

// The lanes that repeat the address of the lane before them, or go on from it in the same page.
static u32 following_lanes(Access access, const u64 *addresses) {
    u32 lanes = 0;
    for (int lane = 0; lane < LANES; lane++) {
        u64 step = addresses[lane] - addresses[(lane - 1) & (LANES - 1)];
        lanes |= (u32)((step == 0) | ((step == access.bytes) & (addresses[lane] % PAGE_BYTES != 0))) << lane;
    }
    return lanes & access.lanes & access.lanes << 1;
}

// A lane and those that follow it touch one range of bytes, which is checked in one sweep.
void track_global(const Warp *warp, Access access, const u64 addresses[LANES]) {
    Stamp stamp = new_stamp(warp, access);
    u32 width_log2 = __builtin_ctz(access.bytes), followers = following_lanes(access, addresses);
    EACH_LANE_IN(first, access.lanes & ~followers) {
        u32 last = first + first_lane(~(followers >> first >> 1));
        Page *page = page_of(addresses[first]);
        if (page->launch != this_launch || page->width_log2 > width_log2) divide_page(page, width_log2);
        Stamp *stamps = stamp_at(page, addresses[first]);
        u64 count = (addresses[last] + access.bytes - addresses[first]) >> page->width_log2, raced = 0;
        for (u64 i = 0; i < count; i++) raced |= races(stamps[i], stamp);
        for (u32 lane = first; raced && lane <= last; lane++)
            check_each_byte(warp, lane, access, addresses[lane]);
        for (u64 i = 0; i < count; i++) stamps[i] = merge(stamps[i], stamp);
    }
}
