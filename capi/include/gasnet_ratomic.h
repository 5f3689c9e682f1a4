/* GASNet-EX's atomic domains. Each operation is the processor's own, and has finished when its call returns. */
#ifndef PSHM_GASNET_RATOMIC_H
#define PSHM_GASNET_RATOMIC_H

#include "gasnetex.h"

GASNETT_BEGIN_EXTERNC

typedef struct pshm_gasnet_domain {
    const void *data;
    gex_TM_t tm;
    gex_DT_t type;
    gex_OP_t operations;
    gex_Flags_t flags;
} *gex_AD_t;
#define GEX_AD_INVALID ((gex_AD_t)0)

PSHM_GASNET_CLIENT_DATA(AD)
PSHM_GASNET_QUERY(gex_TM_t, AD, TM, of->tm)
PSHM_GASNET_QUERY(gex_DT_t, AD, DT, of->type)
PSHM_GASNET_QUERY(gex_OP_t, AD, Ops, of->operations)
PSHM_GASNET_QUERY(gex_Flags_t, AD, Flags, of->flags)

#define PSHM_GASNET_BITWISE (GEX_OP_AND | GEX_OP_OR | GEX_OP_XOR)
#define PSHM_GASNET_NOT_FETCHING (2 * GEX_OP_CAS - 1)

PSHM_GASNET_INLINE void gex_AD_Create(gex_AD_t *made, gex_TM_t tm, gex_DT_t type, gex_OP_t operations,
                                      gex_Flags_t flags) {
    struct pshm_gasnet_domain domain = {NULL, tm, type, operations, flags};
    gex_OP_t valid = PSHM_GASNET_NOT_FETCHING & ~(type >= GEX_DT_FLT ? PSHM_GASNET_BITWISE : 0);
    valid |= GEX_OP_TO_FETCHING(valid) | GEX_OP_GET;
    if (!made || !tm || !type || type > GEX_DT_DBL || (type & (type - 1)) || (operations & ~valid)) {
        pshm_gasnet_fatal("gex_AD_Create needs a team, one built-in type, and operations that apply to it");
    }
    *made = (gex_AD_t)malloc(sizeof domain);
    if (!*made) pshm_gasnet_fatal("there is no memory for an atomic domain");
    **made = domain;
}

PSHM_GASNET_INLINE void gex_AD_Destroy(gex_AD_t domain) { free(domain); }

/* Checks an operation, and gives its target's rank in the job. */
PSHM_GASNET_INLINE gex_Rank_t pshm_gasnet_atomic_target(gex_AD_t domain, gex_DT_t type, gex_Rank_t rank,
                                                        uintptr_t misalignment, gex_OP_t operation, gex_Flags_t flags) {
    if_pf(type != domain->type || !(operation & domain->operations) || (operation & (operation - 1))) {
        pshm_gasnet_fatal("an atomic operation must be one of its domain's, on that domain's type");
    }
    if_pf(misalignment) pshm_gasnet_fatal("an atomic operation's target must be aligned for its type");
    return flags & GEX_FLAG_RANK_IS_JOBRANK ? rank : gex_TM_TranslateRankToJobrank(domain->tm, rank);
}

/* What has an instruction of its own, for integers. */
#define PSHM_GASNET_INTEGER_CASES                                  \
    case GEX_OP_AND:                                               \
        old = __atomic_fetch_and(target, first, __ATOMIC_SEQ_CST); \
        break;                                                     \
    case GEX_OP_OR:                                                \
        old = __atomic_fetch_or(target, first, __ATOMIC_SEQ_CST);  \
        break;                                                     \
    case GEX_OP_XOR:                                               \
        old = __atomic_fetch_xor(target, first, __ATOMIC_SEQ_CST); \
        break;                                                     \
    case GEX_OP_ADD:                                               \
        old = __atomic_fetch_add(target, first, __ATOMIC_SEQ_CST); \
        break;                                                     \
    case GEX_OP_SUB:                                               \
        old = __atomic_fetch_sub(target, first, __ATOMIC_SEQ_CST); \
        break;                                                     \
    case GEX_OP_INC:                                               \
        old = __atomic_fetch_add(target, 1, __ATOMIC_SEQ_CST);     \
        break;                                                     \
    case GEX_OP_DEC:                                               \
        old = __atomic_fetch_sub(target, 1, __ATOMIC_SEQ_CST);     \
        break;
#define PSHM_GASNET_FLOAT_CASES

/* Sums and products are taken in `wrapping`, since a signed one must not overflow. */
#define PSHM_GASNET_DOMAIN(name, type, wrapping, own_cases)                                                            \
    PSHM_GASNET_INLINE type pshm_gasnet_apply_##name(gex_OP_t operation, type old, type first) {                       \
        switch (operation) {                                                                                           \
            case GEX_OP_MIN:                                                                                           \
                return old < first ? old : first;                                                                      \
            case GEX_OP_MAX:                                                                                           \
                return old > first ? old : first;                                                                      \
            case GEX_OP_MULT:                                                                                          \
                return (type)((wrapping)old * (wrapping)first);                                                        \
            case GEX_OP_ADD:                                                                                           \
                return (type)((wrapping)old + (wrapping)first);                                                        \
            case GEX_OP_SUB:                                                                                           \
                return (type)((wrapping)old - (wrapping)first);                                                        \
            case GEX_OP_INC:                                                                                           \
                return (type)((wrapping)old + 1);                                                                      \
            default:                                                                                                   \
                return (type)((wrapping)old - 1);                                                                      \
        }                                                                                                              \
    }                                                                                                                  \
    GASNETT_INLINE(name)                                                                                               \
    __attribute__((__unused__)) int gex_AD_OpNBI_##name(gex_AD_t domain, type *result, gex_Rank_t rank, void *address, \
                                                        gex_OP_t operation, type first, type second,                   \
                                                        gex_Flags_t flags) {                                           \
        uintptr_t misalignment = (uintptr_t)address % sizeof(type);                                                    \
        gex_Rank_t node = pshm_gasnet_atomic_target(domain, GEX_DT_##name, rank, misalignment, operation, flags);      \
        type old = first, next, *target = (type *)pshm_gasnet_locate(node, address, sizeof(type));                     \
        int fetches = !(operation & PSHM_GASNET_NOT_FETCHING);                                                         \
        gex_OP_t plain = fetches ? GEX_OP_TO_NONFETCHING(operation) : operation;                                       \
        switch (plain) {                                                                                               \
            case GEX_OP_TO_NONFETCHING(GEX_OP_GET):                                                                    \
                if (flags & GEX_FLAG_AD_REL) gasnett_local_mb();                                                       \
                __atomic_load(target, &old, __ATOMIC_SEQ_CST);                                                         \
                break;                                                                                                 \
            case GEX_OP_SET:                                                                                           \
                __atomic_exchange(target, &first, &old, __ATOMIC_SEQ_CST);                                             \
                break;                                                                                                 \
            case GEX_OP_CAS:                                                                                           \
                __atomic_compare_exchange(target, &old, &second, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);               \
                break;                                                                                                 \
            default:                                                                                                   \
                __atomic_load(target, &old, __ATOMIC_RELAXED);                                                         \
                do next = pshm_gasnet_apply_##name(plain, old, first);                                                 \
                while (!__atomic_compare_exchange(target, &old, &next, 1, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED));        \
                break;                                                                                                 \
                own_cases                                                                                              \
        }                                                                                                              \
        if (operation != GEX_OP_GET) pshm_gasnet_end_write(node);                                                      \
        if (fetches) *result = old;                                                                                    \
        return 0;                                                                                                      \
    }

PSHM_GASNET_DOMAIN(I32, int32_t, uint32_t, PSHM_GASNET_INTEGER_CASES)
PSHM_GASNET_DOMAIN(U32, uint32_t, uint32_t, PSHM_GASNET_INTEGER_CASES)
PSHM_GASNET_DOMAIN(I64, int64_t, uint64_t, PSHM_GASNET_INTEGER_CASES)
PSHM_GASNET_DOMAIN(U64, uint64_t, uint64_t, PSHM_GASNET_INTEGER_CASES)
PSHM_GASNET_DOMAIN(FLT, float, float, PSHM_GASNET_FLOAT_CASES)
PSHM_GASNET_DOMAIN(DBL, double, double, PSHM_GASNET_FLOAT_CASES)

#define gex_AD_OpNB_I32(...) (gex_AD_OpNBI_I32(__VA_ARGS__), pshm_gasnet_finished())
#define gex_AD_OpNB_U32(...) (gex_AD_OpNBI_U32(__VA_ARGS__), pshm_gasnet_finished())
#define gex_AD_OpNB_I64(...) (gex_AD_OpNBI_I64(__VA_ARGS__), pshm_gasnet_finished())
#define gex_AD_OpNB_U64(...) (gex_AD_OpNBI_U64(__VA_ARGS__), pshm_gasnet_finished())
#define gex_AD_OpNB_FLT(...) (gex_AD_OpNBI_FLT(__VA_ARGS__), pshm_gasnet_finished())
#define gex_AD_OpNB_DBL(...) (gex_AD_OpNBI_DBL(__VA_ARGS__), pshm_gasnet_finished())

GASNETT_END_EXTERNC

#endif
