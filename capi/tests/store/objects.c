/* Stores, objects, blocks and queues through pshm.h. */
#define _POSIX_C_SOURCE 200809L
#include <sys/stat.h>
#include <unistd.h>

#include "roles.h"

static const pshm_type U64 = {.name = "u64", .size = 8, .alignment = 8};

static bool square(void *value, size_t index, void *calls) {
    *(uint64_t *)value = index * index;
    ++*(int *)calls;
    return true;
}

static bool refuse_the_third(void *value, size_t index, void *context) {
    (void)value, (void)context;
    return index < 2;
}

static bool halt_inside(void *value, size_t index, void *context) {
    (void)index, (void)context;
    *(uint64_t *)value = 99;
    halt();
    return true;
}

static bool describe(const pshm_listing *it, void *text) {
    sprintf((char *)text + strlen(text), "%s:%d:%s:%zu:%zu ", it->name, it->kind, it->type_name, it->len, it->bytes);
    return true;
}

static void opening(void) {
    pshm_store *store, *again;
    pshm_store_options *options;
    size_t size;
    bool existed;
    struct stat status;
    FAILS(PSHM_ERR_NOT_FOUND, pshm_store_open(PSHM_OPEN, path, 0, NULL, PSHM_FOREVER, &store));
    CHECK(store == NULL);
    GIVES_UP(pshm_store_open(PSHM_WAIT_FOR, path, 0, NULL, limit, &store));
    OK(pshm_store_open(PSHM_CREATE, path, SIZE, NULL, PSHM_FOREVER, &store));
    FAILS(PSHM_ERR_EXISTS, pshm_store_open(PSHM_CREATE, path, SIZE, NULL, PSHM_FOREVER, &again));
    OK(pshm_store_open(PSHM_OPEN_OR_CREATE, path, 4096, NULL, PSHM_FOREVER, &again));
    size = pshm_store_size(again);
    CHECK(size == SIZE);
    pshm_store_free(store), pshm_store_free(again);
    CHECK(pshm_store_remove(path, NULL, &existed) == PSHM_OK && existed);
    CHECK(pshm_store_remove(path, NULL, &existed) == PSHM_OK && !existed);

    OK(pshm_store_options_new(&options));
    FAILS(PSHM_ERR_ARGUMENT, pshm_store_options_set(options, PSHM_STORE_TEMPORARY, 2));
    FAILS(PSHM_ERR_ARGUMENT, pshm_store_options_set(options, PSHM_STORE_GROUP, -1));
    FAILS(PSHM_ERR_ARGUMENT, pshm_store_options_set(options, 0, 0));
    OK(pshm_store_options_set(options, PSHM_STORE_TEMPORARY, true));
    OK(pshm_store_options_set(options, PSHM_STORE_GROUP, getegid()));
    OK(pshm_store_open(PSHM_CREATE, path, SIZE, options, PSHM_FOREVER, &store));
    CHECK(stat(path, &status) == 0 && (status.st_mode & 0777) == 0660);
    pshm_store_options_free(options), pshm_store_free(store);
    CHECK(access(path, F_OK) != 0);
}

static void naming(void) {
    const pshm_type other = {.name = "i64", .size = 8, .alignment = 8};
    const pshm_type crooked = {.name = "u64", .size = 12, .alignment = 8};
    pshm_store *store = open_store();
    pshm_memory *array, *again;
    void *data;
    size_t len;
    int calls = 0;
    bool existed;
    char text[256] = "";
    FAILS(PSHM_ERR_NOT_FOUND, pshm_array_open(store, PSHM_OPEN, "a", &U64, 0, NULL, NULL, PSHM_FOREVER, &array));
    GIVES_UP(pshm_array_open(store, PSHM_WAIT_FOR, "a", &U64, 0, NULL, NULL, limit, &array));
    FAILS(PSHM_ERR_ARGUMENT, pshm_array_open(store, PSHM_CREATE, "a", &U64, 5, refuse_the_third, NULL, -1, &array));
    OK(pshm_array_open(store, PSHM_CREATE, "a", &U64, 5, square, &calls, PSHM_FOREVER, &array));
    OK(pshm_array_open(store, PSHM_OPEN_OR_CREATE, "a", &U64, 5, square, &calls, PSHM_FOREVER, &again));
    pshm_memory_free(again);
    FAILS(PSHM_ERR_EXISTS, pshm_array_open(store, PSHM_CREATE, "a", &U64, 5, NULL, NULL, -1, &again));
    FAILS(PSHM_ERR_WRONG_TYPE, pshm_array_open(store, PSHM_OPEN_OR_CREATE, "a", &U64, 6, NULL, NULL, -1, &again));
    FAILS(PSHM_ERR_WRONG_TYPE, pshm_object_open(store, PSHM_OPEN, "a", &U64, NULL, NULL, -1, &again));
    FAILS(PSHM_ERR_WRONG_TYPE, pshm_array_open(store, PSHM_OPEN, "a", &other, 0, NULL, NULL, -1, &again));
    MENTIONS("<u64>"), MENTIONS("<i64>");
    FAILS(PSHM_ERR_SETTING, pshm_object_open(store, PSHM_CREATE, "b", &crooked, NULL, NULL, -1, &again));
    FAILS(PSHM_ERR_SETTING, pshm_array_open(store, PSHM_CREATE, "b", &U64, SIZE_MAX, NULL, NULL, -1, &again));
    FAILS(PSHM_ERR_NO_MEMORY, pshm_array_open(store, PSHM_CREATE, "b", &U64, SIZE, NULL, NULL, -1, &again));
    FAILS(PSHM_ERR_SETTING, pshm_object_open(store, PSHM_CREATE, "", &U64, NULL, NULL, -1, &again));
    FAILS(PSHM_ERR_ARGUMENT, pshm_object_open(store, PSHM_CREATE, "\xff", &U64, NULL, NULL, -1, &again));
    FAILS(PSHM_ERR_ARGUMENT, pshm_object_open(store, 0, "b", &U64, NULL, NULL, -1, &again));
    FAILS(PSHM_ERR_ARGUMENT, pshm_object_open(store, PSHM_CREATE, "b", &U64, NULL, NULL, -2, &again));
    OK(pshm_store_list(store, describe, text, PSHM_FOREVER));
    CHECK(calls == 5 && strcmp(text, "a:3:u64:5:40 ") == 0);

    CHECK(pshm_store_destroy(store, "a", PSHM_FOREVER, &existed) == PSHM_OK && existed);
    CHECK(pshm_store_destroy(store, "a", PSHM_FOREVER, &existed) == PSHM_OK && !existed);
    OK(pshm_array_open(store, PSHM_CREATE, "a", &U64, 5, NULL, NULL, PSHM_FOREVER, &again));
    pshm_memory_free(again), pshm_store_free(store);
    OK(pshm_memory_data(array, &data, &len));
    CHECK(len == 5 && ((uint64_t *)data)[4] == 16);
    pshm_memory_free(array);
}

static void blocks(void) {
    pshm_store *store = open_store();
    pshm_memory *block, *again;
    pshm_block_id id, listed[2];
    size_t fresh, now, count, len;
    void *data, *same;
    OK(pshm_store_available(store, PSHM_FOREVER, &fresh));
    FAILS(PSHM_ERR_SETTING, pshm_block_allocate(store, 100, 3, PSHM_FOREVER, &id, &block));
    FAILS(PSHM_ERR_NULL, pshm_block_allocate(store, 100, 8, PSHM_FOREVER, NULL, &block));
    OK(pshm_block_allocate(store, 100, 4096, PSHM_FOREVER, &id, &block));
    CHECK(pshm_block_list(store, NULL, 0, PSHM_FOREVER, &count) == PSHM_OK && count == 1);
    OK(pshm_block_list(store, listed, 2, PSHM_FOREVER, &count));
    OK(pshm_block_open(store, listed[0], PSHM_FOREVER, &again));
    OK(pshm_memory_data(block, &data, NULL)), OK(pshm_memory_data(again, &same, &len));
    CHECK(data == same && len == 100 && (uintptr_t)data % 4096 == 0);
    pshm_memory_free(block), pshm_memory_free(again);
    OK(pshm_block_destroy(store, id, PSHM_FOREVER));
    FAILS(PSHM_ERR_STALE, pshm_block_open(store, id, PSHM_FOREVER, &again));
    CHECK(pshm_store_available(store, PSHM_FOREVER, &now) == PSHM_OK && now == fresh);
}

static void nulls(void) {
    const pshm_type nameless = {.name = NULL, .size = 8, .alignment = 8};
    const pshm_block_id id = {{0, 0}};
    pshm_store *store = open_store(), *other;
    pshm_memory *memory;
    pshm_queue *queue;
    size_t size;
    void *data;
    char text[8] = "";
    const pshm_type later = {.name = "u64", .size = 8, .alignment = 8, .reserved = {0, 1}};
    FAILS(PSHM_ERR_ARGUMENT, pshm_object_open(store, PSHM_CREATE, "a", &later, NULL, NULL, -1, &memory));
    CHECK(pshm_store_size(NULL) == 0 && pshm_queue_len(NULL) == 0 && pshm_queue_capacity(NULL) == 0);
    const int results[] = {
        pshm_store_open(PSHM_OPEN, NULL, 0, NULL, -1, &other),
        pshm_store_open(PSHM_OPEN, path, 0, NULL, -1, NULL),
        pshm_store_remove(NULL, NULL, NULL),
        pshm_store_options_new(NULL),
        pshm_store_options_set(NULL, PSHM_STORE_GROUP, 0),
        pshm_store_options_set(NULL, PSHM_STORE_TEMPORARY, true),
        pshm_store_available(NULL, -1, &size),
        pshm_store_list(NULL, describe, text, -1),
        pshm_store_list(store, NULL, NULL, -1),
        pshm_store_destroy(store, NULL, -1, NULL),
        pshm_object_open(NULL, PSHM_CREATE, "a", &U64, NULL, NULL, -1, &memory),
        pshm_object_open(store, PSHM_CREATE, NULL, &U64, NULL, NULL, -1, &memory),
        pshm_object_open(store, PSHM_CREATE, "a", NULL, NULL, NULL, -1, &memory),
        pshm_object_open(store, PSHM_CREATE, "a", &nameless, NULL, NULL, -1, &memory),
        pshm_object_open(store, PSHM_CREATE, "a", &U64, NULL, NULL, -1, NULL),
        pshm_array_open(store, PSHM_CREATE, "a", NULL, 1, NULL, NULL, -1, &memory),
        pshm_memory_data(NULL, &data, NULL),
        pshm_block_open(NULL, id, -1, &memory),
        pshm_block_destroy(NULL, id, -1),
        pshm_block_list(store, NULL, 1, -1, &size),
        pshm_queue_open(store, PSHM_CREATE, "a", NULL, 1, -1, &queue),
        pshm_queue_send(NULL, &size, 8, -1),
        pshm_queue_recv(NULL, &size, 8, -1),
    };
    for (size_t at = 0; at < sizeof results / sizeof *results; at++) FAILS(PSHM_ERR_NULL, results[at]);
    pshm_store_free(NULL), pshm_store_options_free(NULL), pshm_memory_free(NULL), pshm_queue_free(NULL);
    CHECK(pshm_store_list(store, describe, text, -1) == PSHM_OK && *text == 0);
}

static void constructor(void) {
    pshm_memory *object;
    OK(pshm_object_open(open_store(), PSHM_CREATE, "it", &U64, halt_inside, NULL, PSHM_FOREVER, &object));
}

static void next_constructor(void) {
    pshm_store *store = open_store();
    pshm_memory *object;
    void *data;
    GIVES_UP(pshm_object_open(store, PSHM_OPEN_OR_CREATE, "it", &U64, NULL, NULL, limit, &object));
    say("ready");
    OK(pshm_object_open(store, PSHM_OPEN_OR_CREATE, "it", &U64, NULL, NULL, PSHM_FOREVER, &object));
    CHECK(pshm_memory_data(object, &data, NULL) == PSHM_OK && *(uint64_t *)data == 0);
}

/* Sends back the double of each of ten values. */
static void doubler(void) {
    pshm_store *store = open_store();
    pshm_queue *in, *out;
    uint64_t value = 0;
    OK(pshm_queue_open(store, PSHM_CREATE, "out", &U64, 1, PSHM_FOREVER, &out));
    GIVES_UP(pshm_queue_recv(out, &value, 8, limit));
    OK(pshm_queue_send(out, &value, 8, PSHM_NOW));
    GIVES_UP(pshm_queue_send(out, &value, 8, limit));
    FAILS(PSHM_ERR_WRONG_TYPE, pshm_queue_recv(out, &value, 4, PSHM_NOW));
    FAILS(PSHM_ERR_NULL, pshm_queue_recv(out, NULL, 8, PSHM_NOW));
    CHECK(pshm_queue_len(out) == 1 && pshm_queue_capacity(out) == 1);
    say("ready");
    OK(pshm_queue_open(store, PSHM_WAIT_FOR, "in", &U64, 0, PSHM_FOREVER, &in));
    for (int count = 0; count < 10; count++) {
        OK(pshm_queue_recv(in, &value, 8, PSHM_FOREVER));
        value *= 2;
        OK(pshm_queue_send(out, &value, 8, PSHM_FOREVER));
    }
}

MAIN(ROLE(opening), ROLE(naming), ROLE(blocks), ROLE(nulls), ROLE(constructor), ROLE(next_constructor), ROLE(doubler))
