// Turns the addresses of a warp's memory access into host pointers, checks them, and counts the traffic.
#include <string.h>

#include "warp.h"

enum { SECTOR_BYTES = 32, BANKS = 32 };

static const char *const VERBS[] = {
    [READ] = "read", [WRITE] = "write", [ATOMIC] = "atomic", [ASYNC_WRITE] = "cp.async"};

static int count_distinct(const u64 *values, int count) {
    int distinct = 0;
    for (int i = 0; i < count; i++) {
        int earlier = i - 1;
        while (earlier >= 0 && values[earlier] != values[i]) earlier--;
        distinct += earlier < 0;
    }
    return distinct;
}

// Bytes that several lanes ask for count once, or they would hide the unused part of a sector.
static void count_sectors(Counters *counters, Access access, const u64 *addresses) {
    u64 starts[LANES], sectors[LANES];
    int count = 0;
    EACH_LANE_IN(lane, access.lanes) {
        starts[count] = addresses[lane];
        sectors[count++] = addresses[lane] / SECTOR_BYTES;
    }
    u64 bytes = (u64)count_distinct(starts, count) * access.bytes;
    counters->global_bytes += bytes;
    counters->wide_bytes += access.bytes == 16 ? bytes : 0;
    counters->global_sectors += count_distinct(sectors, count);
}

// Shared memory serves 128 bytes a pass: a whole warp of 4-byte accesses, or a quarter of 16-byte ones.
// Lanes of one pass conflict when they want different words of one bank.
static void count_bank_conflicts(Counters *counters, Access access, const u32 *offsets) {
    int lanes_per_pass = 4 * BANKS / MAX(access.bytes, 4);
    for (int first = 0; first < LANES; first += lanes_per_pass) {
        u64 words[BANKS][LANES];
        int wanted[BANKS] = {0}, worst = 1;
        EACH_LANE_IN(lane, access.lanes & ALL_LANES >> (LANES - lanes_per_pass) << first) {
            u32 word = offsets[lane] / 4;
            words[word % BANKS][wanted[word % BANKS]++] = word;
        }
        for (int bank = 0; bank < BANKS; bank++)
            if (wanted[bank] > worst) worst = MAX(worst, count_distinct(words[bank], wanted[bank]));
        counters->bank_conflicts += worst - 1;
    }
    counters->shared_accesses++;
}

static void locate_global(const Warp *warp, Access access, const u64 *addresses, u8 **where) {
    // An estimate drops every write, so that its meaningless numbers reach neither an index nor the host.
    static _Alignas(16) u8 nowhere[16];
    bool dropped = access.kind != READ && settings()->sampled_blocks;
    Window window = {0};
    EACH_LANE_IN(lane, access.lanes) {
        u64 address = addresses[lane];
        if (address < window.begin || address >= window.end) window = device_window(address);
        if (address >= window.end || address + access.bytes > window.end)
            lane_fault(warp, lane, "a global %s of %d bytes is out of bounds: %s", VERBS[access.kind],
                       access.bytes, explain_address(address));
        where[lane] = dropped ? nowhere : window.host + (address - window.begin);
    }
    if (access.space == CONSTANT) return;
    track_global(warp, access, addresses);
    if (warp->block->count_traffic) count_sectors(warp->block->counters, access, addresses);
}

static void locate_shared(const Warp *warp, Access access, const u64 *addresses, u8 **where) {
    u32 offsets[LANES];
    u8 *shared = warp->block->shared;
    // Address 0 belongs to no variable, so race_shared.c reports a wild address along with the near misses.
    EACH_LANE(lane) offsets[lane] = (u32)addresses[lane] < SHARED_SPACE_BYTES ? (u32)addresses[lane] : 0;
    track_shared(warp, access, offsets);
    EACH_LANE(lane) where[lane] = access.lanes >> lane & 1 ? shared + offsets[lane] : where[lane];
    if (warp->block->count_traffic) count_bank_conflicts(warp->block->counters, access, offsets);
}

static void locate_local(const Warp *warp, Access access, const u64 *addresses, u8 **where) {
    u64 size = warp->block->launch->kernel->local_bytes;
    EACH_LANE_IN(lane, access.lanes) {
        u32 offset = addresses[lane];
        if ((u64)offset + access.bytes > size)
            lane_fault(warp, lane, "a local %s of %d bytes is out of bounds: offset %d of %lu bytes",
                       VERBS[access.kind], access.bytes, (s32)offset, size);
        where[lane] = warp->local + lane * size + offset;
    }
}

// Each lane of a generic access may point into a different space.
static void locate_generic(const Warp *warp, Access access, const u64 *addresses, u8 **where) {
    Access shared = access, local = access;
    shared.lanes = local.lanes = 0;
    EACH_LANE_IN(lane, access.lanes) {
        shared.lanes |= (u32)(addresses[lane] >> 32 == SHARED_WINDOW >> 32) << lane;
        local.lanes |= (u32)(addresses[lane] >> 32 == LOCAL_WINDOW >> 32) << lane;
    }
    access.lanes &= ~(shared.lanes | local.lanes);
    if (shared.lanes) locate_shared(warp, shared, addresses, where);
    locate_local(warp, local, addresses, where);
    locate_global(warp, access, addresses, where);
}

void locate(Warp *warp, Access access, u8 *where[LANES]) {
    const Instruction *in = warp->in;
    const u32 *base = OPERAND(access.operand);
    u64 addresses[LANES], width = in->wide >> access.operand & 1 ? UINT64_MAX : UINT32_MAX;
    u32 low_bits = 0;
    EACH_LANE(lane) addresses[lane] = (get_u64(base, lane) + access.offset) & width;
    for (int lane = 0; lane < LANES; lane++) low_bits |= base[lane] + (u32)access.offset;
    EACH_LANE_IN(lane, low_bits & (access.bytes - 1) ? access.lanes : 0) {
        if (addresses[lane] & (access.bytes - 1))
            lane_fault(warp, lane, "a %s of %d bytes is misaligned: its address is %#lx", VERBS[access.kind],
                       access.bytes, addresses[lane]);
    }
    switch (access.space) {
        case SHARED: locate_shared(warp, access, addresses, where); break;
        case LOCAL: locate_local(warp, access, addresses, where); break;
        case 0: locate_generic(warp, access, addresses, where); break;
        default: locate_global(warp, access, addresses, where);
    }
}
