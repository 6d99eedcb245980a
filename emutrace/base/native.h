/* Shared by the C parts of the package: exported symbols and growable arrays. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define API __attribute__((visibility("default")))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Heads an exported function that is also compiled for the x86 processors of the last ten years. */
#ifdef __x86_64__
#define IS_RECENT (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
#define FOR_RECENT __attribute__((target("avx2,lzcnt,bmi,bmi2")))
#else
#define IS_RECENT false
#define FOR_RECENT
#endif
#define TUNED(type, name, parameters, arguments)                                    \
    INLINE type name##_body parameters;                                             \
    static FOR_RECENT type name##_on_recent parameters { return name##_body arguments; } \
    API type name parameters                                                        \
    {                                                                               \
        return IS_RECENT ? name##_on_recent arguments : name##_body arguments;      \
    }                                                                               \
    INLINE type name##_body parameters

#define VECTOR(type)            \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }

static inline void *checked(void *memory)
{
    if (!memory) {
        fputs("emutrace: out of memory\n", stderr);
        _Exit(125);
    }
    return memory;
}

#define RESERVE(vector, extra)                                                            \
    (UNLIKELY((vector).count + (extra) > (vector).capacity)                               \
         ? (void)((vector).capacity = 2 * (vector).capacity + (extra),                    \
                  (vector).items = checked(                                               \
                      realloc((vector).items, (vector).capacity * sizeof *(vector).items))) \
         : (void)0)

/* A new last item, not yet filled in. */
#define PUSH(vector) (*(RESERVE(vector, 1), &(vector).items[(vector).count++]))
#define LAST(vector) ((vector).items[(vector).count - 1])

#define EXTEND(vector, source, extra)                                                      \
    do {                                                                                   \
        size_t extra_ = (extra);                                                           \
        RESERVE(vector, extra_);                                                           \
        if (extra_)                                                                        \
            memcpy((vector).items + (vector).count, source, extra_ * sizeof *(vector).items); \
        (vector).count += extra_;                                                          \
    } while (0)

/* Adds zeroed items until there are at least `wanted`. */
#define GROW_TO(vector, wanted)                                              \
    while ((vector).count < (wanted))                                        \
    memset(&PUSH(vector), 0, sizeof *(vector).items)

#define FOR_EACH(item, vector) \
    for (__typeof__(&*(vector).items) item = (vector).items; \
         (size_t)(item - (vector).items) < (vector).count; item++)
