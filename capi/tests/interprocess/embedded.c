/* Embedded and named locks, allocations, message queues, growth and reading, from C. */
#include "../store/roles.h"

struct bank {
    pshm_embedded_mutex mutex;
    pshm_embedded_recursive_mutex recursive;
    pshm_embedded_condvar changed;
    pshm_rwlock rwlock;
    pshm_semaphore slots;
    int value;
};

static const pshm_type bank_type = {.name = "bank", .size = sizeof(struct bank), .alignment = 8};
static const pshm_type u32 = {.name = "u32", .size = 4, .alignment = 4};

static struct bank *open_bank(pshm_store *store) {
    pshm_memory *memory;
    void *data;
    OK(pshm_object_open(store, PSHM_OPEN_OR_CREATE, "bank", &bank_type, NULL, NULL, PSHM_FOREVER, &memory));
    OK(pshm_memory_data(memory, &data, NULL));
    return data;
}

static void holder(void) {
    struct bank *bank = open_bank(open_store());
    OK(pshm_embedded_mutex_lock(&bank->mutex, PSHM_FOREVER, NULL));
    for (int depth = 0; depth < 2; depth++)
        OK(pshm_embedded_recursive_mutex_lock(&bank->recursive, PSHM_FOREVER, NULL));
    OK(pshm_rwlock_lock(&bank->rwlock, PSHM_FOREVER, NULL));
    halt();
}

static void heir(void) {
    struct bank *bank = open_bank(open_store());
    bool died = false;
    GIVES_UP(pshm_embedded_mutex_lock(&bank->mutex, limit, &died));
    GIVES_UP(pshm_embedded_recursive_mutex_lock(&bank->recursive, limit, &died));
    GIVES_UP(pshm_rwlock_lock_shared(&bank->rwlock, limit, &died));
    FAILS(PSHM_ERR_MISUSE, pshm_embedded_mutex_unlock(&bank->mutex));
    FAILS(PSHM_ERR_MISUSE, pshm_embedded_recursive_mutex_unlock(&bank->recursive));
    FAILS(PSHM_ERR_MISUSE, pshm_rwlock_unlock(&bank->rwlock));
    FAILS(PSHM_ERR_MISUSE, pshm_rwlock_unlock_shared(&bank->rwlock));
    FAILS(PSHM_ERR_MISUSE, pshm_rwlock_mark_repaired(&bank->rwlock));
    say("ready");
    FAILS(PSHM_ERR_OWNER_DIED, pshm_embedded_mutex_lock(&bank->mutex, PSHM_FOREVER, NULL));
    FAILS(PSHM_ERR_OWNER_DIED, pshm_rwlock_lock_shared(&bank->rwlock, PSHM_NOW, NULL));

#define INHERITS(kind, member)                                       \
    OK(kind##_lock(&bank->member, PSHM_NOW, &died));                 \
    CHECK(died && !kind##_owner_died(&bank->member, &died) && died); \
    OK(kind##_mark_repaired(&bank->member));                         \
    CHECK(!kind##_owner_died(&bank->member, &died) && !died);        \
    OK(kind##_unlock(&bank->member));                                \
    FAILS(PSHM_ERR_MISUSE, kind##_unlock(&bank->member))
    INHERITS(pshm_embedded_mutex, mutex);
    INHERITS(pshm_embedded_recursive_mutex, recursive);
    INHERITS(pshm_rwlock, rwlock);
}

static void waiter(void) {
    struct bank *bank = open_bank(open_store());
    FAILS(PSHM_ERR_MISUSE, pshm_embedded_condvar_wait(&bank->changed, &bank->mutex, PSHM_FOREVER, NULL));
    GIVES_UP((pshm_embedded_mutex_lock(&bank->mutex, PSHM_NOW, NULL),
              pshm_embedded_condvar_wait(&bank->changed, &bank->mutex, limit, NULL)));
    GIVES_UP(pshm_semaphore_wait(&bank->slots, limit));
    OK(pshm_embedded_mutex_lock(&bank->mutex, PSHM_NOW, NULL));
    say("ready");
    while (bank->value == 0) OK(pshm_embedded_condvar_wait(&bank->changed, &bank->mutex, PSHM_FOREVER, NULL));
    OK(pshm_embedded_mutex_unlock(&bank->mutex));
    OK(pshm_semaphore_wait(&bank->slots, PSHM_FOREVER));
    CHECK(pshm_semaphore_count(&bank->slots) == 2);
}

static bool set_seven(void *value, size_t index, void *context) {
    (void)index, (void)context;
    *(uint32_t *)value = 7;
    return true;
}

/* Shares three named things with Rust. */
static void named(void) {
    pshm_store *store = open_store();
    pshm_semaphore *go;
    pshm_rwlock *lock;
    pshm_memory *go_memory, *guarded;
    pshm_message_queue *mail;
    void *value;
    char buffer[8];
    size_t size;
    uint32_t priority;
    OK(pshm_semaphore_open(store, PSHM_CREATE, "go", 1, PSHM_FOREVER, &go, &go_memory));
    OK(pshm_rwlock_open(store, PSHM_CREATE, "level", &u32, set_seven, NULL, PSHM_FOREVER, &lock, &guarded));
    OK(pshm_message_queue_open(store, PSHM_CREATE, "mail", 2, 8, PSHM_FOREVER, &mail));
    GIVES_UP(pshm_message_queue_recv(mail, buffer, 8, limit, NULL, NULL));
    OK(pshm_memory_data(guarded, &value, NULL));
    OK(pshm_semaphore_wait(go, PSHM_NOW));
    OK(pshm_rwlock_lock_shared(lock, PSHM_NOW, NULL));
    say("ready");
    OK(pshm_semaphore_wait(go, PSHM_FOREVER));
    OK(pshm_rwlock_unlock_shared(lock));
    FAILS(PSHM_ERR_TOO_LARGE, pshm_message_queue_recv(mail, buffer, 3, PSHM_FOREVER, &size, &priority));
    OK(pshm_message_queue_recv(mail, buffer, 8, PSHM_FOREVER, &size, &priority));
    CHECK(size == 4 && priority == 3 && memcmp(buffer, "rust", 4) == 0 && *(uint32_t *)value == 8);
    FAILS(PSHM_ERR_TOO_LARGE, pshm_message_queue_send(mail, "too long!", 9, 0, PSHM_NOW));
    OK(pshm_message_queue_send(mail, "c", 1, 5, PSHM_NOW));
    CHECK(pshm_message_queue_len(mail) == 1 && pshm_message_queue_capacity(mail) == 2);
    CHECK(pshm_message_queue_max_len(mail) == 8);
}

static void pointers(void) {
    pshm_store *store = open_store(), *same;
    pshm_memory *memory, *again;
    pshm_read_only_store *reader;
    void *start, *bytes, *data;
    const void *seen;
    size_t len, fresh, left;
    bool existed;
    OK(pshm_store_mapping(store, &start, &len));
    OK(pshm_store_free_bytes(store, PSHM_FOREVER, &fresh));
    FAILS(PSHM_ERR_MISUSE, pshm_allocate_near(&len, 8, 8, PSHM_FOREVER, &bytes));
    FAILS(PSHM_ERR_NO_MEMORY, pshm_allocate_near(start, len, 8, PSHM_FOREVER, &bytes));
    OK(pshm_allocate_near(start, 100, 64, PSHM_FOREVER, &bytes));
    OK(pshm_store_around(bytes, &same));
    OK(pshm_store_free_bytes(same, PSHM_FOREVER, &left));
    CHECK(left < fresh && (uintptr_t)bytes % 64 == 0);
    OK(pshm_deallocate_near(bytes, bytes, PSHM_FOREVER));
    FAILS(PSHM_ERR_MISUSE, pshm_deallocate_near(start, bytes, PSHM_FOREVER));
    OK(pshm_deallocate_near(start, NULL, PSHM_FOREVER));

    OK(pshm_memory_find(store, "sevens", &u32, PSHM_FOREVER, &memory));
    CHECK(memory == NULL);
    OK(pshm_array_open(store, PSHM_CREATE, "sevens", &u32, 3, set_seven, NULL, PSHM_FOREVER, &memory));
    OK(pshm_memory_data(memory, &data, NULL));
    FAILS(PSHM_ERR_MISUSE, pshm_memory_at(store, (char *)data + 4, &u32, PSHM_FOREVER, &again));
    OK(pshm_memory_at(store, data, &u32, PSHM_FOREVER, &again));
    OK(pshm_read_only_store_open(path, NULL, PSHM_FOREVER, &reader));
    OK(pshm_read_only_store_find(reader, "sevens", &u32, &seen, &len));
    CHECK(len == 3 && seen != data && ((const uint32_t *)seen)[2] == 7);
    FAILS(PSHM_ERR_MISUSE, pshm_semaphore_post((pshm_semaphore *)seen, 1));
    CHECK(!pshm_memory_destroy(again, PSHM_FOREVER, &existed) && existed);
    CHECK(!pshm_memory_destroy(again, PSHM_FOREVER, &existed) && !existed);

    pshm_memory_free(memory), pshm_memory_free(again), pshm_store_free(store), pshm_store_free(same);
    FAILS(PSHM_ERR_IN_USE, pshm_store_grow(path, 2 * SIZE, NULL));
    pshm_read_only_store_free(reader);
    FAILS(PSHM_ERR_MISUSE, pshm_allocate_near(start, 8, 8, PSHM_FOREVER, &bytes));
    OK(pshm_store_grow(path, 2 * SIZE, NULL));
    CHECK(pshm_store_size(open_store()) == 2 * SIZE);
}

static void refusals(void) {
    struct bank outside = {.value = 0}, *bank = open_bank(open_store());
    bool died;
    FAILS(PSHM_ERR_MISUSE, pshm_embedded_mutex_lock(&outside.mutex, PSHM_FOREVER, &died));
    MENTIONS("not in a store");
    FAILS(PSHM_ERR_MISUSE, pshm_rwlock_lock_shared(&outside.rwlock, PSHM_FOREVER, &died));
    FAILS(PSHM_ERR_MISUSE, pshm_embedded_condvar_notify(&outside.changed));
    FAILS(PSHM_ERR_ARGUMENT, pshm_embedded_mutex_lock((void *)((char *)bank + 4), PSHM_FOREVER, &died));
    FAILS(PSHM_ERR_ARGUMENT, pshm_embedded_mutex_lock(&bank->mutex, -2, &died));
    FAILS(PSHM_ERR_NULL, pshm_embedded_mutex_lock(NULL, PSHM_FOREVER, &died));
    FAILS(PSHM_ERR_NULL, pshm_embedded_mutex_unlock(NULL));
    FAILS(PSHM_ERR_NULL, pshm_semaphore_post(NULL, 1));
    FAILS(PSHM_ERR_NULL, pshm_embedded_condvar_wait_any(&bank->changed, NULL, NULL, PSHM_FOREVER));
    FAILS(PSHM_ERR_NULL, pshm_message_queue_send(NULL, "", 0, 0, PSHM_NOW));
    FAILS(PSHM_ERR_NULL, pshm_allocate_near(bank, 8, 8, PSHM_FOREVER, NULL));
    FAILS(PSHM_ERR_NULL, pshm_store_grow(NULL, 1, NULL));
    OK(pshm_embedded_mutex_lock(&bank->mutex, PSHM_NOW, &died));
    FAILS(PSHM_ERR_MISUSE, pshm_embedded_mutex_lock(&bank->mutex, PSHM_FOREVER, &died));
}

MAIN(ROLE(holder), ROLE(heir), ROLE(waiter), ROLE(named), ROLE(pointers), ROLE(refusals))
