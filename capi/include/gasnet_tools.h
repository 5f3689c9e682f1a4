/* The parts of GASNet's tools that clients use most. The manual is docs/porting/gasnet.md. */
#ifndef PSHM_GASNET_TOOLS_H
#define PSHM_GASNET_TOOLS_H

/* Clients count on getting these with GASNet's headers. */
#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <execinfo.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/types.h>
#include <time.h>
#include <unistd.h>

#include "gasnet_config.h"
#include "pshm/gasnet/annotations.h"
#include "pshm/gasnet/platform.h"

GASNETT_BEGIN_EXTERNC

#define GASNETT_SPEC_VERSION_MAJOR 1
#define GASNETT_SPEC_VERSION_MINOR 9
#define GASNETT_RELEASE_VERSION_MAJOR GASNET_RELEASE_VERSION_MAJOR
#define GASNETT_RELEASE_VERSION_MINOR GASNET_RELEASE_VERSION_MINOR
#define GASNETT_RELEASE_VERSION_PATCH GASNET_RELEASE_VERSION_PATCH
#define GASNETT_CONFIG_STRING                                                                      \
    "RELEASE=" _STRINGIFY(GASNETI_RELEASE_VERSION) ",SPEC=" _STRINGIFY(GASNET_SPEC_VERSION_MAJOR) \
    "." _STRINGIFY(GASNET_SPEC_VERSION_MINOR) ",PTR=64bit"

/* The process */

typedef void (*gasnett_sighandlerfn_t)(int);

void pshm_gasnet_fatal(const char *message) GASNETT_NORETURN GASNETT_COLD;
gasnett_sighandlerfn_t pshm_gasnet_catch(int number, gasnett_sighandlerfn_t handler);

#define gasnett_reghandler pshm_gasnet_catch
#define gasnett_killmyprocess _exit
#define gasnett_sched_yield() ((void)sched_yield())
#define gasnett_flush_streams() ((void)fflush(NULL))

GASNETT_NORETURN GASNETT_FORMAT_PRINTF(gasnett_fatalerror, 1, 2, PSHM_GASNET_INLINE void gasnett_fatalerror(
    const char *format, ...)) {
    char message[4096];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    pshm_gasnet_fatal(message);
}

#define gasnett_fatalerror_nopos gasnett_fatalerror

typedef struct {
    const char *name;
    int (*fnp)(int descriptor);
    int threadsupport;
} gasnett_backtrace_type_t;

/* A client may define it. It is tried first. */
extern gasnett_backtrace_type_t gasnett_backtrace_user __attribute__((__weak__));

/* glibc finds the program by itself. */
#define gasnett_backtrace_init(program) ((void)(program))

PSHM_GASNET_INLINE int gasnett_print_backtrace(int descriptor) {
    gasnett_backtrace_type_t *volatile own = &gasnett_backtrace_user;
    void *frames[128];
    if (own && own->fnp && own->fnp(descriptor) == 0) return 0;
    backtrace_symbols_fd(frames, backtrace(frames, sizeof frames / sizeof *frames), descriptor);
    return 0;
}

/* The machine */

#define GASNETT_PAGESIZE PSHM_GASNET_PAGESIZE
#define GASNETT_CACHE_LINE_BYTES 128

const char *pshm_gasnet_host_name(void);
int pshm_gasnet_cpu_count(void);
uint64_t pshm_gasnet_physical_memory(void);
int pshm_gasnet_pin(int processor);

#define GASNETT_SET_AFFINITY_SUPPORT 1
#define gasnett_set_affinity pshm_gasnet_pin
#define gasnett_gethostname pshm_gasnet_host_name
#define gasnett_cpu_count pshm_gasnet_cpu_count
#define gasnett_getPhysMemSz(must_succeed) ((void)(must_succeed), pshm_gasnet_physical_memory())
#define gasnett_isLittleEndian() (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)

/* Timers. A tick is a nanosecond. */

typedef uint64_t gasnett_tick_t;
#define GASNETT_TICK_MIN ((gasnett_tick_t)0)
#define GASNETT_TICK_MAX (~(gasnett_tick_t)0)

gasnett_tick_t pshm_gasnet_ticks(void);
double pshm_gasnet_tick_granularity(void);
double pshm_gasnet_tick_overhead(void);
int pshm_gasnet_sleep(uint64_t nanoseconds);

#define gasnett_nsleep pshm_gasnet_sleep
#define gasnett_ticks_now pshm_gasnet_ticks
#define gasnett_ticks_to_ns(ticks) ((uint64_t)(ticks))
#define gasnett_ticks_to_us(ticks) (gasnett_ticks_to_ns(ticks) / 1000)
#define gasnett_tick_granularityus pshm_gasnet_tick_granularity
#define gasnett_tick_overheadus pshm_gasnet_tick_overhead

PSHM_GASNET_INLINE int64_t gasnett_gettimeofday_us(void) {
    struct timeval now;
    gettimeofday(&now, NULL);
    return (int64_t)now.tv_sec * 1000000 + now.tv_usec;
}

/* The environment. A `unit` that is not 0 asks for a size, and is what a bare number counts in. */

int64_t pshm_gasnet_parse_integer(const char *text, uint64_t unit);
int64_t pshm_gasnet_integer_setting(const char *name, int64_t otherwise, uint64_t unit);
double pshm_gasnet_fraction_setting(const char *name, double otherwise);
int pshm_gasnet_switch_setting(const char *name, int otherwise);
void pshm_gasnet_set_variable(const char *name, const char *value);

#define gasnett_parse_int pshm_gasnet_parse_integer
#define gasnett_getenv_int_withdefault pshm_gasnet_integer_setting
#define gasnett_getenv_dbl_withdefault pshm_gasnet_fraction_setting
#define gasnett_getenv_yesno_withdefault pshm_gasnet_switch_setting
#define gasnett_setenv pshm_gasnet_set_variable
#define gasnett_unsetenv(name) pshm_gasnet_set_variable(name, NULL)

PSHM_GASNET_INLINE char *gasnett_getenv(const char *name) { return name ? getenv(name) : NULL; }

PSHM_GASNET_INLINE char *gasnett_getenv_withdefault(const char *name, const char *otherwise) {
    char *value = gasnett_getenv(name);
    return value ? value : (char *)(uintptr_t)otherwise;
}

/* Numbers and bytes */

/* With the largest unit that divides it: 2 MB if it `is_size`, or else 2 M. */
PSHM_GASNET_INLINE char *gasnett_format_number(int64_t number, char *text, size_t room, int is_size) {
    int base = is_size ? 1024 : 1000, power = 0;
    for (; number && number % base == 0 && power < 4; number /= base) power++;
    snprintf(text, room, "%" PRId64 "%s%.*s%s", number, power || is_size ? " " : "", power > 0, &" KMGT"[power],
             is_size ? "B" : "");
    return text;
}

PSHM_GASNET_INLINE size_t gasnett_count0s(const void *bytes, size_t len) {
    size_t zeros = 0;
    while (len) zeros += !((const char *)bytes)[--len];
    return zeros;
}

PSHM_GASNET_INLINE size_t gasnett_count0s_copy(void *to, const void *from, size_t len) {
    return gasnett_count0s(memcpy(to, from, len), len);
}

PSHM_GASNET_INLINE int gasnett_count0s_uint32_t(uint32_t word) { return (int)gasnett_count0s(&word, sizeof word); }
PSHM_GASNET_INLINE int gasnett_count0s_uint64_t(uint64_t word) { return (int)gasnett_count0s(&word, sizeof word); }

/* FNV-1a. The values are not GASNet's. */
PSHM_GASNET_INLINE uint64_t gasnett_checksum(const void *bytes, int len) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    int at;
    for (at = 0; at < len; at++) hash = (hash ^ ((const uint8_t *)bytes)[at]) * UINT64_C(0x100000001b3);
    return hash;
}

/* As in a GASNet that was built without tracing or checks, and does not report its settings. */

#define GASNETT_TRACE_ENABLED 0
#define GASNETT_TRACE_SETSOURCELINE(file, line) ((void)0)
#define GASNETT_TRACE_GETSOURCELINE(file, line) ((void)(*(file) = NULL, *(line) = 0))
#define GASNETT_TRACE_FREEZESOURCELINE() ((void)0)
#define GASNETT_TRACE_UNFREEZESOURCELINE() ((void)0)
#define GASNETT_TRACE_PRINTF(...) ((void)0)
#define GASNETT_TRACE_PRINTF_FORCE(...) ((void)0)
#define GASNETT_TRACE_GETMASK() ""
#define GASNETT_TRACE_SETMASK(mask) ((void)0)
#define GASNETT_TRACE_GET_TRACELOCAL() 0
#define GASNETT_TRACE_SET_TRACELOCAL(is_on) ((void)0)
#define GASNETT_STATS_PRINTF(...) ((void)0)
#define GASNETT_STATS_PRINTF_FORCE(...) ((void)0)
#define GASNETT_STATS_GETMASK() ""
#define GASNETT_STATS_SETMASK(mask) ((void)0)
#define GASNETT_STATS_DUMP(resets) ((void)0)
#define gasnett_envint_display(name, value, is_default, is_size) ((void)0)
#define gasnett_envstr_display(name, value, is_default) ((void)0)
#define gasnett_performance_warning_str() ""
#define gasnett_verboseenv() 0

/* Realm takes the addresses of these, to quieten a warning about GASNet's own header. It calls neither. */
PSHM_GASNET_INLINE void _gasneti_threadkey_init(void) {}
PSHM_GASNET_INLINE void _gasnett_trace_printf_noop(void) {}

#include "pshm/gasnet/atomics.h"
#include "pshm/gasnet/threads.h"

GASNETT_END_EXTERNC

#endif
