/* Makes all of Lua's C code count its work, so that none of it can keep a core. steps.rs is the other half.
 *
 * Every round of every loop is a step. The C library's functions that walk a string of any length are replaced by ones
 * that count too. */

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* `Core` in steps.rs. */
struct pavo_core {
    _Alignas(128) long long steps_left;
    void *running;
};

#ifdef PAVO_KERNEL
extern struct pavo_core pavo_lua_cores[];

/* The core's number is at gs:4, and a fiber stays on its core. */
static inline struct pavo_core *pavo_core(void) {
    unsigned core;
    __asm__("mov %%gs:4, %0" : "=r"(core));
    return &pavo_lua_cores[core];
}
#else
extern __thread struct pavo_core pavo_lua_thread;

static inline struct pavo_core *pavo_core(void) {
    return &pavo_lua_thread;
}
#endif

/* It may switch fibers, and may never return. */
__attribute__((cold)) void pavo_lua_pause(void);

static inline void pavo_spend(size_t steps) {
    if (__builtin_expect((pavo_core()->steps_left -= steps) < 0, 0))
        pavo_lua_pause();
}

/* These are defined once, beside Lua's own use of `longjmp`. */
#ifdef ldo_c
#ifndef PAVO_KERNEL
__thread struct pavo_core pavo_lua_thread;
#endif

struct pavo_core *pavo_lua_core(void) {
    return pavo_core();
}

/* Runs `body`, and says whether it was left through `*exit`. */
int pavo_lua_try(void **exit, void (*body)(void *), void *argument) {
    jmp_buf place;
    *exit = &place;
    if (_setjmp(place))
        return 1;
    body(argument);
    return 0;
}

void pavo_lua_exit(void *exit) {
    _longjmp(*(jmp_buf *)exit, 1);
}
#endif

#define while(...) while (pavo_spend(1), (__VA_ARGS__))
#define for(...) for (__VA_ARGS__) if (pavo_spend(1), 0) {} else
#define goto if (pavo_spend(1), 0) {} else goto

#define PAVO_PIECE_BYTES 4096
#define PAVO_STEP_BYTES 16

static inline void *pavo_memcpy(void *to, const void *from, size_t len) {
    size_t at = 0;
    for (; len - at > PAVO_PIECE_BYTES; at += PAVO_PIECE_BYTES) {
        memcpy((char *)to + at, (const char *)from + at, PAVO_PIECE_BYTES);
        pavo_spend(PAVO_PIECE_BYTES / PAVO_STEP_BYTES);
    }
    memcpy((char *)to + at, (const char *)from + at, len - at);
    pavo_spend((len - at) / PAVO_STEP_BYTES);
    return to;
}

static inline int pavo_memcmp(const void *one, const void *other, size_t len) {
    for (size_t at = 0; at < len; at += PAVO_PIECE_BYTES) {
        size_t piece = len - at < PAVO_PIECE_BYTES ? len - at : PAVO_PIECE_BYTES;
        int order = memcmp((const char *)one + at, (const char *)other + at, piece);
        pavo_spend(piece / PAVO_STEP_BYTES);
        if (order != 0)
            return order;
    }
    return 0;
}

static inline void *pavo_memchr(const void *bytes, int byte, size_t len) {
    for (size_t at = 0; at < len; at += PAVO_PIECE_BYTES) {
        const char *start = (const char *)bytes + at;
        size_t piece = len - at < PAVO_PIECE_BYTES ? len - at : PAVO_PIECE_BYTES;
        char *found = memchr(start, byte, piece);
        pavo_spend((found ? (size_t)(found - start) : piece) / PAVO_STEP_BYTES);
        if (found)
            return found;
    }
    return NULL;
}

static inline size_t pavo_strcspn(const char *text, const char *stops) {
    size_t len = 0;
    while (!strchr(stops, text[len]))
        len++;
    return len;
}

static inline char *pavo_strpbrk(const char *text, const char *stops) {
    text += pavo_strcspn(text, stops);
    return *text ? (char *)text : NULL;
}

static inline char *pavo_strchr(const char *text, int byte) {
    while (*text && *text != (char)byte)
        text++;
    return *text == (char)byte ? (char *)text : NULL;
}

static inline size_t pavo_strlen(const char *text) {
    return (size_t)(pavo_strchr(text, 0) - text);
}

static inline int pavo_strcmp(const char *one, const char *other) {
    while (*one && *one == *other)
        one++, other++;
    return (unsigned char)*one - (unsigned char)*other;
}

/* `NUMERAL_MAX_BYTES` in limits.rs. A longer text is no number. */
#define PAVO_NUMERAL_MAX_BYTES 16384

static inline const char *pavo_numeral(const char *text, char **end) {
    *end = (char *)text;
    for (size_t len = 0; len <= PAVO_NUMERAL_MAX_BYTES; len++)
        if (!text[len])
            return text;
    return NULL;
}

/* Most numerals are a few digits, which a double holds exactly. The C library takes long over them. */
static inline double pavo_strtod(const char *text, char **end) {
    long long whole = 0;
    size_t len = 0;
    for (; len < 15 && text[len] >= '0' && text[len] <= '9'; len++)
        whole = 10 * whole + (text[len] - '0');
    if (text[len])
        return pavo_numeral(text, end) ? strtod(text, end) : 0;
    *end = (char *)text + len;
    return whole;
}

#define strtod pavo_strtod
#define strtoul(text, end, base) (pavo_numeral(text, end) ? strtoul(text, end, base) : 0)
#define memcpy pavo_memcpy
#define memcmp pavo_memcmp
#define memchr pavo_memchr
#define strcspn pavo_strcspn
#define strpbrk pavo_strpbrk
#define strchr pavo_strchr
#define strlen pavo_strlen
#define strcmp pavo_strcmp
/* There is no locale. */
#define strcoll pavo_strcmp
