/* Strided puts and gets, and adding floats. */
#include "rank.h"

enum { ROWS = 5, COLUMNS = 7, ROW = COLUMNS * sizeof(double), SUMS = ROWS * ROW, ADDS = 10000 };

static double cell(int rank, int row, int column) { return rank * 100 + row * 10 + column; }

static void columns_and_transposes(double (*grid)[COLUMNS]) {
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++) grid[row][column] = cell(me, row, column);
    barrier();
    pshm_dimension down = {ROWS, ROW, ROW};
    OK(pshm_put_strided(endpoint, next, 0, &grid[0][COLUMNS - 1], sizeof(double), &down, 1));
    barrier();

    double turned[COLUMNS][ROWS];
    pshm_dimension turn[] = {{COLUMNS, sizeof(double), sizeof turned[0]}, {ROWS, ROW, -(ptrdiff_t)sizeof(double)}};
    OK(pshm_get_strided(endpoint, next, 0, &turned[0][ROWS - 1], sizeof(double), turn, 2));
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++)
            CHECK(turned[column][ROWS - 1 - row] == (column ? cell(next, row, column) : cell(me, row, COLUMNS - 1)));
}

static void refusals(void) {
    char data[8] = {0};
    pshm_dimension none = {0, 8, 8}, back = {2, -1, 1}, same = {SIZE_MAX, 0, 0}, wild = {3, 1, PTRDIFF_MIN};
    pshm_dimension many[PSHM_MAX_DIMENSIONS + 1] = {{0, 0, 0}};
    OK(pshm_put_strided(endpoint, me, SIZE_MAX, NULL, 8, &none, 1));
    OK(pshm_get_strided(endpoint, me, 0, data, 8, NULL, 0));
    FAILS(PSHM_ERR_NULL, pshm_put_strided(NULL, me, 0, data, 8, NULL, 0));
    FAILS(PSHM_ERR_NULL, pshm_put_strided(endpoint, me, 0, NULL, 8, NULL, 0));
    FAILS(PSHM_ERR_NULL, pshm_get_strided(endpoint, me, 1, NULL, 1, &back, 1));
    FAILS(PSHM_ERR_NULL, pshm_get_strided(endpoint, me, 0, data, 8, NULL, 1));
    FAILS(PSHM_ERR_OUT_OF_RANGE, pshm_put_strided(endpoint, me, 0, data, 1, &back, 1));
    FAILS(PSHM_ERR_OUT_OF_RANGE, pshm_get_strided(endpoint, me, 0, data, 1, &wild, 1));
    FAILS(PSHM_ERR_MISUSE, pshm_put_strided(endpoint, me, 0, data, 1, &same, 1));
    FAILS(PSHM_ERR_TOO_LARGE, pshm_put_strided(endpoint, me, 0, data, 1, many, PSHM_MAX_DIMENSIONS + 1));
    FAILS(PSHM_ERR_NULL, pshm_atomic_add_f32(NULL, me, 0, 1, NULL));
    FAILS(PSHM_ERR_MISALIGNED, pshm_atomic_add_f64(endpoint, me, 4, 1, NULL));
}

static void sums(void) {
    double wide;
    float narrow;
    for (int add = 0; add < ADDS; add++) {
        OK(pshm_atomic_add_f64(endpoint, 0, SUMS, 0.25, NULL));
        OK(pshm_atomic_add_f32(endpoint, 0, SUMS + 8, -0.5f, NULL));
    }
    barrier();
    OK(pshm_atomic_add_f64(endpoint, 0, SUMS, 0, &wide));
    OK(pshm_atomic_add_f32(endpoint, 0, SUMS + 8, 0, &narrow));
    CHECK(wide == 0.25 * ADDS * size && narrow == -0.5 * ADDS * size);
}

int main(void) {
    void *grid;
    join(NULL);
    OK(pshm_window_create(endpoint, SUMS + 12, 0));
    OK(pshm_window_data(endpoint, me, &grid, NULL));
    columns_and_transposes(grid);
    refusals();
    sums();
    return leave();
}
