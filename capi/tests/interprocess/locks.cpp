// Embedded and named locks and message queues, with the standard's guards and clocks.
#include <thread>

#include "common.hpp"

using std::chrono::steady_clock, std::chrono::system_clock;

struct Bank {
    ipc::interprocess_mutex mutex, other;
    ipc::interprocess_recursive_mutex recursive;
    ipc::interprocess_sharable_mutex sharable;
    ipc::interprocess_condition changed;
    ipc::interprocess_semaphore slots{1};
    long count = 0;
};

static void counting() {
    auto segment = open_segment();
    Bank *banks = segment.construct<Bank>("banks")[1000]();
    auto add = [&] {
        for (int step = 0; step < 20000; step++) {
            Bank &bank = banks[step % 4 * 333];
            if (step % 4 == 0) std::scoped_lock(bank.other, bank.mutex), bank.count++;
            if (step % 4 == 1) std::lock_guard(bank.recursive), std::unique_lock(bank.recursive), bank.count++;
            if (step % 4 == 2) ipc::scoped_lock(bank.sharable), bank.count++;
            if (step % 4 == 3) bank.slots.wait(), bank.count++, bank.slots.post();
        }
    };
    const pid_t child = start_child([&] {
        std::thread second(add);
        add();
        second.join();
    });
    add();
    finish(child);
    for (int kind = 0; kind < 4; kind++) CHECK(banks[kind * 333].count == 15000);
}

static void timing() {
    auto segment = open_segment();
    Bank &bank = *segment.construct<Bank>("bank")();
    std::unique_lock lock(bank.mutex);
    std::shared_lock share(bank.sharable);
    bank.slots.wait();
    finish(start_child([&] {
        const auto began = steady_clock::now();
        bank.mutex.unlock(), bank.sharable.unlock_shared();
        CHECK(!bank.mutex.try_lock() && !std::unique_lock(bank.mutex, 10ms) &&
              !bank.mutex.timed_lock(system_clock::now() + 10ms));
        CHECK(!ipc::scoped_lock(bank.sharable, ipc::try_to_lock).owns() &&
              !bank.sharable.try_lock_until(steady_clock::now() + 10ms));
        CHECK(!bank.slots.try_wait() && !bank.slots.timed_wait(10ms) && steady_clock::now() - began >= 39ms);
        CHECK(std::shared_lock(bank.sharable, 1h) && ipc::sharable_lock(bank.sharable, ipc::defer_lock).timed_lock(1h));
    }));
    CHECK(bank.changed.wait_for(lock, 1ms) == ipc::cv_status::timeout && lock.owns_lock());
    CHECK(!bank.changed.wait_until(lock, steady_clock::now() + 1ms, [] { return false; }));
    CHECK(!bank.changed.timed_wait(share, system_clock::now() - 1s) && share.owns_lock());

    const pid_t child = start_child([&] {
        std::lock_guard(bank.mutex), bank.count = 1;
        bank.changed.notify_one();
    });
    CHECK(bank.changed.wait_for(lock, 1h, [&] { return bank.count == 1; }));
    finish(child);

    ipc::interprocess_mutex outside;
    THROWS(PSHM_ERR_MISUSE, outside.lock());
    THROWS(PSHM_ERR_MISUSE, bank.mutex.lock());
    std::thread([&] { THROWS(PSHM_ERR_MISUSE, bank.mutex.unlock()); }).join();
    THROWS(PSHM_ERR_MISUSE, bank.other.unlock());

    auto second = open_segment();
    const std::lock_guard outer(bank.recursive), inner(second.find<Bank>("bank").first->recursive);
}

// Each has a store of its own under one name, and a twin in the segment.
static void naming() {
    const std::string name = "named-" + std::to_string(getpid());
    THROWS(PSHM_ERR_NOT_FOUND, ipc::named_mutex(ipc::open_only, name));
    THROWS(PSHM_ERR_ARGUMENT, ipc::message_queue(ipc::create_only, name, 0, 1));
    ipc::named_mutex mutex(ipc::create_only, name), same(ipc::open_only, name);
    ipc::named_recursive_mutex recursive(ipc::open_or_create, name);
    ipc::named_sharable_mutex sharable(ipc::create_only, name);
    ipc::named_condition condition(ipc::create_only, name);
    ipc::named_semaphore semaphore(ipc::create_only, name, 2), found(ipc::open_only, name);
    ipc::message_queue queue(ipc::create_only, name, 2, 300000), mail(ipc::open_only, name);
    const bool is_taken = throws<pshm::error>([&] { ipc::named_semaphore(ipc::create_only, name, 1); });
    CHECK(ipc::named_mutex::remove(name) & ipc::named_recursive_mutex::remove(name) &
          ipc::named_condition::remove(name) & ipc::named_sharable_mutex::remove(name) &
          ipc::named_semaphore::remove(name) & ipc::message_queue::remove(name) & is_taken);

    auto segment = open_segment();
    ipc::named_sharable<int> level(ipc::create_only, segment.get_store(), "level", 7);
    ipc::named_semaphore inside(ipc::create_only, segment.get_store(), "inside", 0);
    finish(start_child([&] {
        mutex.lock(), recursive.lock(), sharable.lock_sharable(), semaphore.wait(), inside.post(3);
        (std::lock_guard(level), ++*level);
        condition.notify_all();
        queue.send("low", 3, 0), queue.send("urgent", 6, 9);
        CHECK(!queue.try_send("", 0, 0) && !queue.timed_send("", 0, 0, 1ms));
    }));
    CHECK((std::lock_guard(same), same.owner_died()) && (std::lock_guard(recursive), recursive.owner_died()));
    CHECK((std::lock_guard(sharable), !sharable.owner_died()) && found.get_count() == 1 && inside.get_count() == 3);
    CHECK((std::shared_lock(level), *level == 8));

    char text[6];
    std::size_t size;
    unsigned priority;
    CHECK(mail.get_num_msg() == 2 && mail.get_max_msg() == 2 && mail.get_max_msg_size() == 300000);
    THROWS(PSHM_ERR_TOO_LARGE, mail.receive(text, 5, size, priority));
    mail.receive(text, sizeof text, size, priority);
    CHECK(std::string(text, size) == "urgent" && priority == 9 && mail.try_receive(text, sizeof text, size, priority));
    CHECK(std::string(text, size) == "low" && !mail.timed_receive(text, sizeof text, size, priority, 1ms));
}

MAIN(ROLE(counting), ROLE(timing), ROLE(naming))
