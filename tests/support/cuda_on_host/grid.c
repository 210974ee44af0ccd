/* Runs a grid on one core. Where a kernel has barriers, shuffles or votes, a block's threads are fibers. */
#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

enum { MOST_THREADS = 1024, WARP = 32, WARPS = MOST_THREADS / WARP, STACK = 1 << 20, FOLLOWED_STORES = 4096 };
typedef void Kernel(void **);

uint32_t tid[3], ntid[3], ctaid[3], nctaid[3], laneid;
char *shared_memory;
uint64_t instructions, fp64, loads_and_stores, scattered_stores, out_of_bounds;
bool checking;
uint64_t (*allocations)[2], allocation_count;

static Kernel *kernel;
static void **arguments, *fibers[MOST_THREADS], *scheduler;
static char *stacks;
static int thread;
static int alive;
/* A bit for each lane that has not finished, that is at its warp's barrier, and that is at the block's. */
static uint32_t running[WARPS], waiting[WARPS], held[WARPS];
static uint32_t offered[MOST_THREADS], stores[MOST_THREADS];
static uint64_t last_store[WARPS][FOLLOWED_STORES];

/* swapcontext would do, but makes a system call each time. */
void switch_fiber(void **from, void *to);
__asm__(".text; switch_fiber: push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi);"
        "mov %rsi, %rsp; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");

void block_barrier(void) {
    held[thread / WARP] |= 1u << laneid;
    switch_fiber(&fibers[thread], scheduler);
}

/* Waits for the lanes of `mask` alone, so that the parts of a warp can go their own ways. */
void warp_barrier(uint32_t mask) {
    uint32_t own = 1u << laneid, *here = &waiting[thread / WARP];
    if (!(mask & own)) __builtin_trap(); /* Undefined on a GPU. */
    *here |= own;
    while (*here & own) {
        if (!(mask & running[thread / WARP] & ~*here)) *here &= ~mask;
        switch_fiber(&fibers[thread], scheduler);
    }
}

/* A lane outside the mask gives NaN. */
uint32_t shuffle(uint32_t value, int lane, uint32_t mask) {
    offered[thread] = value;
    warp_barrier(mask);
    value = mask >> lane & 1 ? offered[thread - laneid + lane] : -1;
    warp_barrier(mask);
    return value;
}

uint32_t ballot(uint32_t vote, uint32_t mask) {
    uint32_t votes = 0;
    offered[thread] = vote;
    warp_barrier(mask);
    for (int lane = 0; lane < WARP; lane++) votes |= (offered[thread - laneid + lane] & 1) << lane;
    votes &= mask & running[thread / WARP];
    warp_barrier(mask);
    return votes;
}

/* Where an access to global memory goes: one outside every allocation is counted, and does no harm. */
uint64_t loaded_from(uint64_t address, int bytes) {
    static uint64_t nowhere[4];
    if (!checking) return address;
    for (uint64_t i = 0; i < allocation_count; i++)
        if (allocations[i][0] <= address && address + bytes <= allocations[i][1]) return address;
    out_of_bounds++;
    return (uint64_t)nowhere;
}

/* A thread's n-th store is scattered if it is not next to the n-th store of the lane before. */
uint64_t stored_to(uint64_t address, int bytes) {
    uint64_t *last = &last_store[thread / WARP][stores[thread]++ % FOLLOWED_STORES];
    scattered_stores += laneid > 0 && *last + bytes != address;
    *last = address;
    return loaded_from(address, bytes);
}

static void become(int next) {
    thread = next;
    laneid = next % WARP;
    tid[0] = next % ntid[0], tid[1] = next / ntid[0] % ntid[1], tid[2] = next / ntid[0] / ntid[1];
}

static void run_fiber(void) {
    kernel(arguments);
    alive--, running[thread / WARP] &= ~(1u << laneid);
    switch_fiber(&fibers[thread], scheduler);
}

static void run_warp(int warp) {
    while (running[warp] & ~held[warp])
        for (int lane = 0; lane < WARP; lane++)
            if ((running[warp] & ~held[warp]) >> lane & 1)
                become(warp * WARP + lane), switch_fiber(&scheduler, fibers[thread]);
}

static void run_block_as_fibers(int threads) {
    for (int t = 0; t < threads; t++) {
        /* Staggered, so that the stacks do not share cache sets. Six registers are popped before the return. */
        void **top = (void **)(stacks + (size_t)(t + 1) * STACK - t % 64 * 64) - 8;
        top[6] = run_fiber;
        fibers[t] = top;
        alive++, running[t / WARP] |= 1u << t % WARP;
    }
    /* Each warp runs alone up to the block's next barrier, in an order that alternates, so that a missing one shows. */
    for (int warps = (threads + WARP - 1) / WARP; alive; memset(held, 0, sizeof held))
        for (int turn = 0; turn < warps; turn++) run_warp(ctaid[0] % 2 ? turn : warps - 1 - turn);
}

void run_grid(Kernel *entry, void **values, uint32_t *sizes, bool threads_meet) {
    if (!stacks) {
        int use = PROT_READ | PROT_WRITE, kind = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        stacks = mmap(0, (size_t)MOST_THREADS * STACK, use, kind, -1, 0);
        shared_memory = mmap(0, 1 << 18, use, kind | MAP_32BIT, -1, 0); /* PTX keeps these addresses in 32 bits. */
    }
    kernel = entry, arguments = values;
    memcpy(nctaid, sizes, sizeof nctaid);
    memcpy(ntid, sizes + 3, sizeof ntid);
    instructions = fp64 = loads_and_stores = scattered_stores = out_of_bounds = 0;
    int threads = ntid[0] * ntid[1] * ntid[2];
    for (ctaid[2] = 0; ctaid[2] < nctaid[2]; ctaid[2]++)
        for (ctaid[1] = 0; ctaid[1] < nctaid[1]; ctaid[1]++)
            for (ctaid[0] = 0; ctaid[0] < nctaid[0]; ctaid[0]++) {
                memset(stores, 0, threads * sizeof *stores);
                if (threads_meet) run_block_as_fibers(threads);
                else for (int t = 0; t < threads; t++) become(t), kernel(arguments);
            }
}
