/* Part of gasnet_tools.h: the PLATFORM_* macros. Those that do not apply are not defined. */
#ifndef PSHM_GASNET_PLATFORM_H
#define PSHM_GASNET_PLATFORM_H

#define PLATFORM_OS_LINUX 1
#define PLATFORM_OS_FAMILYNAME LINUX
#define PLATFORM_ARCH_64 1

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define PLATFORM_ARCH_LITTLE_ENDIAN 1
#else
#define PLATFORM_ARCH_BIG_ENDIAN 1
#endif

#if defined(__x86_64__)
#define PLATFORM_ARCH_X86_64 1
#define PLATFORM_ARCH_FAMILYNAME X86_64
#define GASNETT_SYSTEM_TUPLE "x86_64-unknown-linux-gnu"
#define gasnett_spinloop_hint() __builtin_ia32_pause()
#elif defined(__aarch64__)
#define PLATFORM_ARCH_AARCH64 1
#define PLATFORM_ARCH_FAMILYNAME AARCH64
#define GASNETT_SYSTEM_TUPLE "aarch64-unknown-linux-gnu"
#define gasnett_spinloop_hint() __asm__ __volatile__("yield" ::: "memory")
#else
#define PLATFORM_ARCH_FAMILYNAME UNKNOWN
#define GASNETT_SYSTEM_TUPLE "unknown-unknown-linux-gnu"
#define gasnett_spinloop_hint() gasnett_compiler_fence()
#endif

#define PLATFORM_COMPILER_VERSION_STR __VERSION__
#define PLATFORM_COMPILER_VERSION_INT(major, minor, patch) ((major) << 16 | (minor) << 8 | (patch))
#define PLATFORM_COMPILER_VERSION_GT(a, b, c) (PLATFORM_COMPILER_VERSION > PLATFORM_COMPILER_VERSION_INT(a, b, c))
#define PLATFORM_COMPILER_VERSION_GE(a, b, c) (PLATFORM_COMPILER_VERSION >= PLATFORM_COMPILER_VERSION_INT(a, b, c))
#define PLATFORM_COMPILER_VERSION_EQ(a, b, c) (PLATFORM_COMPILER_VERSION == PLATFORM_COMPILER_VERSION_INT(a, b, c))
#define PLATFORM_COMPILER_VERSION_LE(a, b, c) (!PLATFORM_COMPILER_VERSION_GT(a, b, c))
#define PLATFORM_COMPILER_VERSION_LT(a, b, c) (!PLATFORM_COMPILER_VERSION_GE(a, b, c))

#ifdef __clang__
#define PLATFORM_COMPILER_CLANG 1
#define PLATFORM_COMPILER_FAMILYNAME CLANG
#define PLATFORM_COMPILER_IDSTR "<COMPILER_FAMILY:CLANG|COMPILER_VERSION:" __VERSION__ ">"
#define PLATFORM_COMPILER_VERSION PLATFORM_COMPILER_VERSION_INT(__clang_major__, __clang_minor__, __clang_patchlevel__)
#ifdef __cplusplus
#define PLATFORM_COMPILER_CLANG_CXX 1
#else
#define PLATFORM_COMPILER_CLANG_C 1
#endif
#else
#define PLATFORM_COMPILER_GNU 1
#define PLATFORM_COMPILER_FAMILYNAME GNU
#define PLATFORM_COMPILER_IDSTR "<COMPILER_FAMILY:GNU|COMPILER_VERSION:" __VERSION__ ">"
#define PLATFORM_COMPILER_VERSION PLATFORM_COMPILER_VERSION_INT(__GNUC__, __GNUC_MINOR__, __GNUC_PATCHLEVEL__)
#ifdef __cplusplus
#define PLATFORM_COMPILER_GNU_CXX 1
#else
#define PLATFORM_COMPILER_GNU_C 1
#endif
#endif

#endif
