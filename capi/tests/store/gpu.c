/* The pool, tokens and engine locks through pshm.h. GPUs are only names here. */
#include "roles.h"

static pshm_partition *partition;
static pshm_gpu_grant grant;

static pshm_partition_options *options_for(size_t gpus, int tokens) {
    static const char *const names[] = {"left", "right"};
    pshm_partition_options *options;
    OK(pshm_partition_options_new(&options));
    OK(pshm_partition_options_set_gpus(options, names, gpus));
    OK(pshm_partition_options_set(options, PSHM_PARTITION_TOKENS_PER_GPU, tokens));
    OK(pshm_partition_options_set(options, PSHM_PARTITION_MODE, PSHM_MODE_RGEM));
    return options;
}

static void open_partition(pshm_partition_options *options) {
    OK(pshm_partition_open(open_store(), "all", options, PSHM_FOREVER, &partition));
    pshm_partition_options_free(options);
}

static pshm_task *new_task(const char *label) {
    pshm_task *task;
    OK(pshm_task_new(partition, label, &task));
    return task;
}

static bool describe(const pshm_gpu_request *it, void *text) {
    sprintf((char *)text + strlen(text), "%s:%d:%d:%d ", it->label, it->state, it->gpu, it->token);
    return true;
}

static void expect_requests(const char *expected) {
    char text[256] = "";
    OK(pshm_partition_requests(partition, describe, text, PSHM_FOREVER));
    CHECK(strcmp(text, expected) == 0);
}

static void settings(void) {
    pshm_partition_options *options = options_for(2, 3);
    pshm_partition *other;
    const char *name;
    FAILS(PSHM_ERR_NOT_FOUND, pshm_partition_open(open_store(), "all", NULL, PSHM_FOREVER, &other));
    FAILS(PSHM_ERR_SETTING, pshm_partition_open(open_store(), "all", options_for(2, 0), PSHM_FOREVER, &other));
    FAILS(PSHM_ERR_ARGUMENT, pshm_partition_options_set(options, 0, 1));
    FAILS(PSHM_ERR_ARGUMENT, pshm_partition_options_set(options, PSHM_PARTITION_MODE, 4));
    FAILS(PSHM_ERR_ARGUMENT, pshm_partition_options_set(options, PSHM_PARTITION_CPUS, -1));
    OK(pshm_partition_options_set(options, PSHM_PARTITION_CPUS, 7));
    OK(pshm_partition_options_set(options, PSHM_PARTITION_AFFINITY, 1));
    OK(pshm_partition_options_set(options, PSHM_PARTITION_RELAXED, 0));
    OK(pshm_partition_options_set(options, PSHM_PARTITION_COPY_ENGINES, PSHM_COPY_ONE_FOR_MIGRATION));
    OK(pshm_partition_options_set(options, PSHM_PARTITION_ENGINE_ORDER, PSHM_ORDER_PRIORITY));
    OK(pshm_partition_options_set(options, PSHM_PARTITION_GROUP_LOCKS, 1));
    open_partition(options);
    FAILS(PSHM_ERR_CONFLICT, pshm_partition_open(open_store(), "all", options_for(2, 1), PSHM_FOREVER, &other));
    open_partition(NULL);
    CHECK(pshm_partition_gpu_count(partition) == 2 && pshm_partition_tokens_per_gpu(partition) == 3);
    CHECK(pshm_partition_gpu_count(NULL) == 0 && pshm_partition_tokens_per_gpu(NULL) == 0);
    FAILS(PSHM_ERR_ARGUMENT, pshm_partition_options_set(options_for(1, 1), PSHM_PARTITION_MODE, INT64_C(1) << 32));
    CHECK(pshm_partition_gpu_name(partition, 1, &name) == PSHM_OK && strcmp(name, "right") == 0);
    FAILS(PSHM_ERR_ARGUMENT, pshm_partition_gpu_name(partition, 2, &name));
    FAILS(PSHM_ERR_ARGUMENT, pshm_partition_gpu_name(partition, -1, &name));
}

static void nulls(void) {
    const char *const no_name[] = {NULL};
    const char *name;
    pshm_partition *other;
    pshm_lease *lease;
    pshm_task *task;
    int gpu;
    open_partition(options_for(1, 1));
    const int results[] = {
        pshm_partition_options_new(NULL),
        pshm_partition_options_set_gpus(options_for(1, 1), NULL, 1),
        pshm_partition_options_set_gpus(options_for(1, 1), no_name, 1),
        pshm_partition_options_set(NULL, PSHM_PARTITION_CPUS, 1),
        pshm_partition_open(NULL, "all", NULL, -1, &other),
        pshm_partition_gpu_name(NULL, 0, &name),
        pshm_partition_requests(partition, NULL, NULL, -1),
        pshm_partition_lease(NULL, 0, -1, &gpu, &lease),
        pshm_partition_lease(partition, 0, -1, NULL, &lease),
        pshm_task_new(partition, NULL, &task),
        pshm_task_set_level(NULL, 0),
        pshm_task_set_deadline(NULL, 0),
        pshm_task_acquire(NULL, -1, &grant),
        pshm_task_acquire(new_task(""), -1, NULL),
        pshm_task_acquire_several(NULL, 1, -1, &grant),
        pshm_task_acquire_several(new_task(""), 1, -1, NULL),
        pshm_task_lock_on(NULL, 0, PSHM_ENGINE_EXECUTE, -1),
        pshm_task_release(NULL),
        pshm_task_lock(NULL, PSHM_ENGINE_EXECUTE, -1),
        pshm_task_lock_migration(NULL, 0, -1),
        pshm_task_unlock(NULL),
    };
    for (size_t at = 0; at < sizeof results / sizeof *results; at++) FAILS(PSHM_ERR_NULL, results[at]);
    pshm_partition_options_free(NULL), pshm_partition_free(NULL), pshm_lease_free(NULL), pshm_task_free(NULL);
    expect_requests("");
}

static void leases(void) {
    pshm_lease *first, *second;
    int gpu;
    open_partition(options_for(2, 1));
    FAILS(PSHM_ERR_TOO_LARGE, pshm_partition_lease(partition, 2, PSHM_FOREVER, &gpu, &first));
    CHECK(pshm_partition_lease(partition, 1, PSHM_FOREVER, &gpu, &first) == PSHM_OK && gpu == 1);
    CHECK(pshm_partition_lease(partition, 1, PSHM_FOREVER, &gpu, &second) == PSHM_OK && gpu == 0);
    pshm_lease_free(first);
    expect_requests(":4:0:-1 ");
    pshm_partition_free(partition), pshm_lease_free(second);
}

static void engines(void) {
    open_partition(options_for(2, 1));
    pshm_task *one = new_task("one"), *two = new_task("two"), *three = new_task("three");
    FAILS(PSHM_ERR_MISUSE, pshm_task_release(one));
    FAILS(PSHM_ERR_MISUSE, pshm_task_lock(one, PSHM_ENGINE_EXECUTE, PSHM_NOW));
    CHECK(pshm_task_acquire(one, PSHM_NOW, &grant) == PSHM_OK && grant.gpu == 0 && grant.moved_from == PSHM_NO_INDEX);
    CHECK(pshm_task_acquire(two, PSHM_NOW, &grant) == PSHM_OK && grant.gpu == 1 && grant.token == 1);
    FAILS(PSHM_ERR_MISUSE, pshm_task_acquire(one, PSHM_FOREVER, &grant));
    GIVES_UP(pshm_task_acquire(three, limit, &grant));
    expect_requests("one:3:0:0 two:3:1:1 ");

    FAILS(PSHM_ERR_MISUSE, pshm_task_unlock(one));
    FAILS(PSHM_ERR_ARGUMENT, pshm_task_lock(one, 3, PSHM_NOW));
    OK(pshm_task_lock(one, PSHM_ENGINE_COPY_IN, PSHM_NOW));
    FAILS(PSHM_ERR_MISUSE, pshm_task_lock(one, PSHM_ENGINE_EXECUTE, PSHM_NOW));
    FAILS(PSHM_ERR_MISUSE, pshm_task_acquire(one, PSHM_FOREVER, &grant));
    OK(pshm_task_lock_migration(two, 0, PSHM_NOW));
    OK(pshm_task_unlock(one));
    GIVES_UP(pshm_task_lock(one, PSHM_ENGINE_COPY_OUT, limit));
    OK(pshm_task_release(two));
    OK(pshm_task_lock(one, PSHM_ENGINE_COPY_OUT, PSHM_NOW));
    pshm_task_free(one);
    CHECK(pshm_task_acquire(two, PSHM_NOW, &grant) == PSHM_OK && grant.gpu == 0 && grant.moved_from == 1);
    OK(pshm_task_lock(two, PSHM_ENGINE_COPY_OUT, PSHM_NOW));
}

static void several(void) {
    pshm_gpu_grant grants[3];
    open_partition(options_for(2, 1));
    pshm_task *one = new_task("one"), *two = new_task("two");
    FAILS(PSHM_ERR_SETTING, pshm_task_acquire_several(one, 0, PSHM_NOW, grants));
    FAILS(PSHM_ERR_TOO_LARGE, pshm_task_acquire_several(one, 3, PSHM_NOW, grants));
    OK(pshm_task_acquire(two, PSHM_NOW, &grant));
    FAILS(PSHM_ERR_MISUSE, pshm_task_lock_on(two, 1, PSHM_ENGINE_EXECUTE, PSHM_NOW));
    GIVES_UP(pshm_task_acquire_several(one, 2, limit, grants));
    FAILS(PSHM_ERR_MISUSE, pshm_task_release(one));
    OK(pshm_task_release(two));

    CHECK(pshm_task_acquire_several(one, 2, PSHM_NOW, grants) == PSHM_OK && grants[0].gpu == 0 && grants[1].gpu == 1);
    FAILS(PSHM_ERR_MISUSE, pshm_task_acquire(one, PSHM_NOW, &grant));
    OK(pshm_task_lock_on(one, 1, PSHM_ENGINE_EXECUTE, PSHM_NOW));
    FAILS(PSHM_ERR_MISUSE, pshm_task_lock_on(one, 0, PSHM_ENGINE_EXECUTE, PSHM_NOW));
    FAILS(PSHM_ERR_MISUSE, pshm_task_acquire_several(one, 1, PSHM_NOW, grants));
    expect_requests("one:3:0:0 one:3:1:1 ");
    OK(pshm_task_release(one));
    OK(pshm_task_acquire_several(two, 2, PSHM_NOW, grants));
    OK(pshm_task_lock_on(two, 1, PSHM_ENGINE_EXECUTE, PSHM_NOW));
    pshm_task_free(two);
    expect_requests("");
}

static void holder(void) {
    open_partition(options_for(1, 1));
    pshm_task *task = new_task("holder");
    OK(pshm_task_acquire(task, PSHM_NOW, &grant));
    OK(pshm_task_lock(task, PSHM_ENGINE_EXECUTE, PSHM_NOW));
    halt();
}

static void take_turn(const char *label, int level, bool has_deadline) {
    open_partition(NULL);
    pshm_task *task = new_task(label);
    OK(has_deadline ? pshm_task_set_deadline(task, INT64_MAX) : pshm_task_set_level(task, level));
    say("ready");
    OK(pshm_task_acquire(task, PSHM_FOREVER, &grant));
    CHECK(grant.last_holder_died == has_deadline);
    OK(pshm_task_lock(task, PSHM_ENGINE_EXECUTE, PSHM_NOW));
    pshm_task_free(task);
}

static void low(void) { take_turn("low", -1, false); }
static void high(void) { take_turn("high", 1, false); }
static void due(void) { take_turn("due", 0, true); }

MAIN(ROLE(settings), ROLE(nulls), ROLE(leases), ROLE(engines), ROLE(several), ROLE(holder), ROLE(low),
     ROLE(high), ROLE(due))
