/* Atomic domains: what each operation does to each type, and that none is lost between ranks. */
#include "rank.h"

enum { ROUNDS = 5000, BITWISE_STEPS = 3 };

/* Each step finds what the one before has left. The bitwise ones come last. */
static const struct {
    gex_OP_t operation;
    int first, second, result;
} steps[] = {
    {GEX_OP_SET, 20, 0, 20}, {GEX_OP_ADD, 5, 0, 25},  {GEX_OP_SUB, 15, 0, 10}, {GEX_OP_MULT, 3, 0, 30},
    {GEX_OP_MIN, 40, 0, 30}, {GEX_OP_MIN, 12, 0, 12}, {GEX_OP_MAX, 3, 0, 12},  {GEX_OP_MAX, 14, 0, 14},
    {GEX_OP_INC, 0, 0, 15},  {GEX_OP_DEC, 0, 0, 14},  {GEX_OP_CAS, 13, 1, 14}, {GEX_OP_CAS, 14, 6, 6},
    {GEX_OP_AND, 3, 0, 2},   {GEX_OP_OR, 10, 0, 10},  {GEX_OP_XOR, 3, 0, 9},
};

#define DEFINE_TEST(name, type, step_count)                                                                   \
    static void test_##name(void) {                                                                           \
        type *own = (type *)segment_of(ME), *remote = (type *)segment_of(NEXT), old, now = 0;                 \
        gex_OP_t operations = GEX_OP_GET;                                                                     \
        gex_AD_t domain;                                                                                      \
        for (size_t at = 0; at < step_count; at++) {                                                          \
            operations |= steps[at].operation | GEX_OP_TO_FETCHING(steps[at].operation);                      \
        }                                                                                                     \
        own[0] = own[1] = 0;                                                                                  \
        gex_AD_Create(&domain, world, GEX_DT_##name, operations, 0);                                          \
        CHECK(gex_AD_QueryOps(domain) == operations && gex_AD_QueryDT(domain) == GEX_DT_##name);              \
        meet(world);                                                                                          \
        for (size_t at = 0; at < 2 * (step_count); at++) {                                                    \
            size_t step = at % (step_count), fetches = at / (step_count);                                     \
            gex_OP_t operation = fetches ? GEX_OP_TO_FETCHING(steps[step].operation) : steps[step].operation; \
            gex_Event_Wait(gex_AD_OpNB_##name(domain, fetches ? &old : NULL, NEXT, remote, operation,         \
                                              (type)steps[step].first, (type)steps[step].second, 0));         \
            CHECK(!fetches || old == now);                                                                    \
            gex_Event_Wait(gex_AD_OpNB_##name(domain, &now, NEXT, remote, GEX_OP_GET, 0, 0, 0));              \
            CHECK(now == (type)steps[step].result);                                                           \
        }                                                                                                     \
        remote = (type *)segment_of(0) + 1;                                                                   \
        for (int round = 0; round < ROUNDS; round++) {                                                        \
            OK(gex_AD_OpNBI_##name(domain, NULL, 0, remote, GEX_OP_ADD, 2, 0, 0));                            \
        }                                                                                                     \
        gex_NBI_Wait(GEX_EC_ALL, 0);                                                                          \
        meet(world);                                                                                          \
        CHECK(ME != 0 || own[1] == (type)(2 * ROUNDS * RANKS));                                               \
        gex_AD_Destroy(domain);                                                                               \
    }

DEFINE_TEST(I32, int32_t, COUNT(steps))
DEFINE_TEST(U32, uint32_t, COUNT(steps))
DEFINE_TEST(I64, int64_t, COUNT(steps))
DEFINE_TEST(U64, uint64_t, COUNT(steps))
DEFINE_TEST(FLT, float, COUNT(steps) - BITWISE_STEPS)
DEFINE_TEST(DBL, double, COUNT(steps) - BITWISE_STEPS)

int main(int argc, char **argv) {
    start(argc, argv);
    attach();
    test_I32(), test_U32(), test_I64(), test_U64(), test_FLT(), test_DBL();
    return finish();
}
