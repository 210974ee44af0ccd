/* What a translated kernel starts with: PTX's types, and what grid.c offers. */
typedef unsigned char u8, b8, pred;
typedef unsigned short u16, b16;
typedef unsigned u32, b32;
typedef unsigned long u64, b64;
typedef unsigned __int128 u128, b128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long s64;
typedef __int128 s128;
typedef _Float16 f16;
typedef float f32;
typedef double f64;
typedef union {
    u64 u64, b64; u32 u32, b32; u16 u16, b16; u8 u8, b8, pred;
    s64 s64; s32 s32; s16 s16; s8 s8; f64 f64; f32 f32; f16 f16;
} Register;

extern u32 tid[3], ntid[3], ctaid[3], nctaid[3], laneid;
extern char *shared_memory;
extern u64 instructions, fp64, loads_and_stores;
void block_barrier(void), warp_barrier(u32);
u32 shuffle(u32, int, u32), ballot(u32, u32);
u64 loaded_from(u64, int), stored_to(u64, int);
int fesetround(int);

static int carry;

static f32 flush(f32 x) { return __builtin_fabsf(x) < 0x1p-126f ? x * 0 : x; }

static u32 permute(u64 bytes, u32 selectors) {
    u32 result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        s8 byte = bytes >> 8 * (selectors & 7);
        result |= (u32)(u8)(selectors & 8 ? byte >> 7 : byte) << 8 * i;
    }
    return result;
}
