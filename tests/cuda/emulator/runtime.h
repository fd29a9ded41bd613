// What the C translation of a PTX module shares with the runtime.
#pragma once
#include <fenv.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32, pred;
typedef uint64_t u64;
typedef unsigned __int128 u128;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef __int128 s128;
typedef _Float16 f16;
typedef float f32;
typedef double f64;

// clang-format off
typedef union {
    u8 u8; u16 u16; u32 u32; u64 u64; s8 s8; s16 s16; s32 s32; s64 s64;
    f16 f16; f32 f32; f64 f64; pred pred;
} Register;
// clang-format on

// A generic address is the number of a region, then an offset. The host cannot dereference it.
#define OFFSET_BITS 40
#define SHARED_WINDOW (1ul << OFFSET_BITS)
#define LOCAL_WINDOW (2ul << OFFSET_BITS)

enum State { READY, EXITED, BARRIER, WARP_BARRIER, VOTE, UP, DOWN, BFLY, IDX };
enum Access { READ, WRITE, ATOMIC };

typedef struct {
    u32 state, resume, line, carry;
    u32 mask, value, lane, clamp;  // Operands of the collective that the thread waits in.
    u32 result, valid;
    u32 index, tid[3];
    Register* registers;
    u8* local;
    u64 last_met[32];  // When it last shared a warp barrier with each lane.
} Thread;

typedef struct {
    void (*run)(Thread*);  // Runs a thread until it has to wait.
    const u8* parameters;
    u64 parameter_start, parameter_size, entry, registers, local_size, tables;
    u64 shared_size, dynamic_smem_size, check_global_races;
    u64 nctaid[3], ntid[3], ctaid[3];
} Launch;

extern Launch launch;

void fault(int code, u32 line, const char* format, ...) __attribute__((noreturn));
void* in_generic(u64 address, u32 size, enum Access, u32 line);
void* in_global(u64 address, u32 size, enum Access, u32 line);
void* in_shared(u64 address, u32 size, enum Access, u32 line);
void* in_local(u64 address, u32 size, enum Access, u32 line);

f32 flush_f32(f32 a);
f64 flush_f64(f64 a);
f64 saturate(f64 a);
f64 minimum(f64 a, f64 b);
f64 maximum(f64 a, f64 b);
u64 to_integer(f64 a, u32 bits, int is_signed, int nan_is_zero);
u64 extract_field(u64 a, u32 start, u32 length, u32 bits, int is_signed);
u64 insert_field(u64 a, u64 b, u32 start, u32 length, u32 bits);
u64 reverse_bits(u64 a, u32 bits);
u32 permute_bytes(u32 a, u32 b, u32 selectors);
