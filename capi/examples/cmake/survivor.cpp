// A struct with locks and a vector, shared with children that are killed while they hold each kind of lock.
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <iostream>
#include <mutex>
#include <pshm/interprocess.hpp>
#include <shared_mutex>
#include <vector>

namespace ipc = pshm::interprocess;
using namespace std::chrono_literals;

struct Ledger {
    explicit Ledger(ipc::segment_manager *manager) : entries(manager) {}

    ipc::interprocess_mutex mutex;
    ipc::interprocess_recursive_mutex recursive;
    ipc::interprocess_sharable_mutex sharable;
    ipc::interprocess_condition changed;
    ipc::interprocess_semaphore slots{2}, arrived{0};
    std::vector<int, ipc::allocator<int>> entries;
};

// Has a child run `take`, and kills it once that has posted `arrived`.
template <class Take>
void kill_after(Ledger &ledger, Take take) {
    const pid_t child = fork();
    if (child == 0) {
        take();
        ledger.arrived.post();
        pause();
    }
    if (!ledger.arrived.timed_wait(30s)) std::cout << "the child never came\n";
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
}

template <class Mutex>
void inherit(const char *what, Mutex &mutex) {
    std::lock_guard lock(mutex);
    std::cout << what << (mutex.owner_died() ? ": its holder died\n" : ": free\n");
    mutex.mark_repaired();
}

int main() {
    const std::string name = "survivor-" + std::to_string(getpid());
    ipc::managed_shared_memory segment(ipc::create_only, name, 1 << 20);
    // Children inherit the store, so it needs no name.
    ipc::shared_memory_object::remove(name);
    Ledger &ledger = *segment.construct<Ledger>("ledger")(segment.get_segment_manager());

    kill_after(ledger, [&] {
        ledger.mutex.lock();
        ledger.entries.assign({1, 2, 3});
    });
    inherit("mutex", ledger.mutex);
    std::cout << "entries: " << ledger.entries.size() << '\n';

    kill_after(ledger, [&] {
        ledger.recursive.lock();
        ledger.recursive.lock();
    });
    inherit("recursive mutex", ledger.recursive);

    kill_after(ledger, [&] { ledger.sharable.lock(); });
    inherit("after a writer", ledger.sharable);
    kill_after(ledger, [&] { ledger.sharable.lock_shared(); });
    inherit("after a reader", ledger.sharable);

    // A unit has no owner, so it stays taken.
    kill_after(ledger, [&] { ledger.slots.wait(); });
    std::cout << "slots: " << ledger.slots.get_count() << '\n';

    // Once the mutex is free again, the child is waiting.
    const pid_t waiter = fork();
    if (waiter == 0) {
        std::unique_lock lock(ledger.mutex);
        ledger.arrived.post();
        ledger.changed.wait(lock, [] { return false; });
    }
    ledger.arrived.wait();
    std::unique_lock lock(ledger.mutex);
    kill(waiter, SIGKILL);
    waitpid(waiter, nullptr, 0);
    ledger.changed.notify_all();
    std::cout << "after a waiter: " << (ledger.mutex.owner_died() ? "its holder died\n" : "free\n");
}
