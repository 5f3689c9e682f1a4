/* Reductions among at most three ranks. */
#include "team.h"

enum { COUNT = 30000, MOST = 3 };

/* Rank 0 gives `first`, rank 1 `second`, and the others nothing that changes the result. */
#define GIVES(ctype, number, operator, first, second, neutral, expected)                                               \
    do {                                                                                                               \
        ctype value = me == 0 ? (ctype)(first) : me == 1 ? (ctype)(second) : (ctype)(neutral);                         \
        pshm_reduction reduction = {.type = PSHM_NUMBER_##number, .op = PSHM_REDUCE_##operator};                       \
        OK(ended(pshm_team_all_reduce(world, &value, &value, 1, &reduction, how)));                                    \
        CHECK(value == (ctype)(size == 1 ? (first) : (expected)));                                                     \
    } while (0)

static void types_and_operators(void) {
    GIVES(uint8_t, U8, MAX, 1, UINT8_MAX, 0, UINT8_MAX);
    GIVES(uint16_t, U16, MAX, 1, UINT16_MAX, 0, UINT16_MAX);
    GIVES(uint32_t, U32, MAX, 1, UINT32_MAX, 0, UINT32_MAX);
    GIVES(uint64_t, U64, MAX, 1, UINT64_MAX, 0, UINT64_MAX);
    GIVES(int8_t, I8, MIN, 1, INT8_MIN, 1, INT8_MIN);
    GIVES(int16_t, I16, MIN, 1, INT16_MIN, 1, INT16_MIN);
    GIVES(int32_t, I32, MIN, 1, INT32_MIN, 1, INT32_MIN);
    GIVES(int64_t, I64, MIN, 1, INT64_MIN, 1, INT64_MIN);
    /* The bits of 1 + 2 = 3. */
    GIVES(uint16_t, F16, SUM, 0x3c00, 0x4000, 0, 0x4200);
    GIVES(uint16_t, BF16, SUM, 0x3f80, 0x4000, 0, 0x4040);
    GIVES(float, F32, PRODUCT, 1.5, -3, 1, -4.5);
    GIVES(double, F64, SUM, 1.5, -3, 0, -1.5);
    GIVES(int32_t, I32, AND, 12, 10, -1, 8);
    GIVES(int32_t, I32, OR, 12, 10, 0, 14);
    GIVES(int32_t, I32, XOR, 12, 10, 0, 6);
    OK(ended(pshm_team_all_reduce(world, NULL, NULL, 0, SUM_OF_INTS, how)));
}

static int input[MOST * COUNT + 1], separate[COUNT];

static int *fresh(void) {
    for (int at = 0; at < MOST * COUNT; at++) input[at] = at + me;
    return input;
}

static bool has_sums(const int *result, int count, int first) {
    for (int at = 0; at < count; at++)
        if (result[at] != (first + at) * size + size * (size - 1) / 2) return false;
    return true;
}

static void any_overlap(void) {
    for (int count = 2; count <= COUNT; count += COUNT - 2) {
        int *results[] = {separate, input, input + 1, input + me * count};
        for (int i = 0; i < 4; i++) {
            OK(ended(pshm_team_all_reduce(world, fresh(), results[i], count, SUM_OF_INTS, how)));
            CHECK(has_sums(results[i], count, 0));
            OK(ended(pshm_team_reduce_scatter(world, fresh(), results[i], count, SUM_OF_INTS, how)));
            CHECK(has_sums(results[i], count, me * count));
            int root = i % size, *result = me != root && i == 0 ? NULL : results[i];
            OK(ended(pshm_team_reduce(world, root, fresh(), result, count, SUM_OF_INTS, how)));
            CHECK(me == root ? has_sums(result, count, 0) : input[1] == 1 + me);
        }
    }
}

/* It appends a digit to each byte, and so shows the order of ranks. */
static void append(void *so_far, const void *next_values, size_t count, void *value_size) {
    unsigned char *left = so_far;
    const unsigned char *right = next_values;
    for (size_t at = 0; at < count * *(size_t *)value_size; at++) left[at] = (unsigned char)(left[at] * 10 + right[at]);
}

static void own_operators(void) {
    static unsigned char values[MOST * 200 * 512];
    size_t sizes[] = {1, 3, 24, 511, 512};
    int digits = size == 1 ? 1 : size == 2 ? 12 : 123;
    for (int i = 0; i < 5; i++)
        for (size_t count = 1; count <= 200; count += 199) {
            pshm_reduction own = {.fold = append, .size = sizes[i], .context = &sizes[i]};
            size_t len = count * sizes[i];
            OK(ended(pshm_team_all_reduce(world, memset(values, me + 1, sizeof values), values, count, &own, how)));
            for (size_t at = 0; at <= len; at++) CHECK(values[at] == (at < len ? digits : me + 1));
            OK(ended(pshm_team_reduce_scatter(world, memset(values, me + 1, sizeof values), values, count, &own, how)));
            for (size_t at = 0; at <= len; at++) CHECK(values[at] == (at < len ? digits : me + 1));
        }
}

int main(void) {
    join_world(NULL);
    both_ways(types_and_operators);
    both_ways(any_overlap);
    both_ways(own_operators);
    return leave_world();
}
