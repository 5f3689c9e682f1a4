// Locks that lie anywhere in a store's memory, as members of the program's own structs.
#ifndef PSHM_INTERPROCESS_LOCKS_HPP
#define PSHM_INTERPROCESS_LOCKS_HPP

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <shared_mutex>

#include "common.hpp"

namespace pshm::interprocess {

using std::cv_status;

inline constexpr std::defer_lock_t defer_lock{};
inline constexpr std::try_to_lock_t try_to_lock{};
inline constexpr std::adopt_lock_t accept_ownership{};

namespace impl {

// The classes below have their calls over a `Place`, which gives `native_handle()`. This one is the lock's own bytes.
template <class Raw>
class embedded {
public:
    constexpr embedded() noexcept = default;
    embedded(const embedded &) = delete;
    embedded &operator=(const embedded &) = delete;

    Raw *native_handle() const noexcept { return &raw_; }

private:
    mutable Raw raw_{};
};

// Unlocking throws unless this thread has the lock. But a forked child may be dropping its parent's guard.
inline void check_unlock(int code) {
    if (code != PSHM_ERR_FORKED) check(code);
}

// Locking succeeds after a holder's death; see owner_died.
template <class Place, auto Lock, auto Unlock, auto OwnerDied, auto MarkRepaired>
class exclusive_calls : public Place {
public:
    using Place::Place;

    void lock() { check(attempt(forever)); }
    bool try_lock() { return try_lock_for(now); }
    bool try_lock_for(timeout limit) { return in_time(attempt(limit)); }
    bool try_lock_until(timeout limit) { return try_lock_for(limit); }
    bool timed_lock(timeout limit) { return try_lock_for(limit); }
    void unlock() { check_unlock(Unlock(this->native_handle())); }

    // True from when a locker finds a holder dead until any process calls mark_repaired. Ask with the lock held.
    bool owner_died() const { return result<bool>(OwnerDied, this->native_handle()); }
    // Needs the lock.
    void mark_repaired() { check(MarkRepaired(this->native_handle())); }

private:
    int attempt(timeout limit) {
        bool has_died;
        return Lock(this->native_handle(), limit.count(), &has_died);
    }
};

template <class Place>
using mutex_calls = exclusive_calls<Place, pshm_embedded_mutex_lock, pshm_embedded_mutex_unlock,
                                    pshm_embedded_mutex_owner_died, pshm_embedded_mutex_mark_repaired>;
template <class Place>
using recursive_calls =
    exclusive_calls<Place, pshm_embedded_recursive_mutex_lock, pshm_embedded_recursive_mutex_unlock,
                    pshm_embedded_recursive_mutex_owner_died, pshm_embedded_recursive_mutex_mark_repaired>;
template <class Place>
using writer_calls =
    exclusive_calls<Place, pshm_rwlock_lock, pshm_rwlock_unlock, pshm_rwlock_owner_died, pshm_rwlock_mark_repaired>;

// A writer that waits keeps new readers out. Each call has the standard's name and Boost's.
template <class Place>
class sharable_calls : public writer_calls<Place> {
    using writer = writer_calls<Place>;

public:
    using writer::writer;

    void lock_shared() { check(attempt_shared(forever)); }
    bool try_lock_shared() { return try_lock_shared_for(now); }
    bool try_lock_shared_for(timeout limit) { return in_time(attempt_shared(limit)); }
    bool try_lock_shared_until(timeout limit) { return try_lock_shared_for(limit); }
    void unlock_shared() { check_unlock(pshm_rwlock_unlock_shared(this->native_handle())); }

    void lock_sharable() { lock_shared(); }
    bool try_lock_sharable() { return try_lock_shared(); }
    bool timed_lock_sharable(timeout limit) { return try_lock_shared_for(limit); }
    void unlock_sharable() { unlock_shared(); }

private:
    int attempt_shared(timeout limit) {
        bool has_died;
        return pshm_rwlock_lock_shared(this->native_handle(), limit.count(), &has_died);
    }
};

// A death changes no count.
template <class Place>
class semaphore_calls : public Place {
public:
    using Place::Place;

    void post(std::uint32_t units = 1) { check(pshm_semaphore_post(this->native_handle(), units)); }
    void wait() { check(pshm_semaphore_wait(this->native_handle(), PSHM_FOREVER)); }
    bool try_wait() { return timed_wait(now); }
    // Like every timeout, a duration or a point in time.
    bool timed_wait(timeout limit) { return in_time(pshm_semaphore_wait(this->native_handle(), limit.count())); }
    std::uint32_t get_count() const noexcept { return pshm_semaphore_count(this->native_handle()); }
};

// It works with any lock. A wait also ends when any of the store's users dies, who may have meant to notify. Every
// wait returns with the lock, for which it waits beyond its limit if it must.
template <class Place>
class condition_calls : public Place {
public:
    using Place::Place;

    void notify_all() { check(pshm_embedded_condvar_notify(this->native_handle())); }
    // It wakes all, since a single one might be killed or stopped.
    void notify_one() { notify_all(); }

    template <class Lock>
    void wait(Lock &lock) {
        timed_wait(lock, forever);
    }
    template <class Lock, class Condition>
    void wait(Lock &lock, Condition is_done) {
        while (!is_done()) wait(lock);
    }

    // False if time ran out.
    template <class Lock>
    bool timed_wait(Lock &lock, timeout limit) {
        bool is_in_time = true;
        with_callback<>([&] { lock.unlock(); },
                        [&](pshm_unlocker unlock, void *context) {
                            const int code =
                                pshm_embedded_condvar_wait_any(this->native_handle(), unlock, context, limit.count());
                            is_in_time = code != PSHM_ERR_TIMED_OUT && code != PSHM_ERR_WOULD_BLOCK;
                            return is_in_time ? code : PSHM_OK;
                        });
        lock.lock();
        return is_in_time;
    }
    template <class Lock, class Condition>
    bool timed_wait(Lock &lock, timeout limit, Condition is_done) {
        const auto began = std::chrono::steady_clock::now();
        while (!is_done()) {
            const timeout left = std::chrono::nanoseconds(limit.count()) - (std::chrono::steady_clock::now() - began);
            if (!timed_wait(lock, limit.count() == PSHM_FOREVER ? forever : left)) return is_done();
        }
        return true;
    }

    template <class Lock>
    cv_status wait_for(Lock &lock, timeout limit) {
        return timed_wait(lock, limit) ? cv_status::no_timeout : cv_status::timeout;
    }
    template <class Lock, class Condition>
    bool wait_for(Lock &lock, timeout limit, Condition is_done) {
        return timed_wait(lock, limit, std::move(is_done));
    }
    template <class Lock, class... Condition>
    auto wait_until(Lock &lock, timeout limit, Condition... is_done) {
        return wait_for(lock, limit, std::move(is_done)...);
    }
};

// A standard guard with the further calls of Boost's.
template <class Guard>
class guard_calls : public Guard {
public:
    using Guard::Guard;

    bool owns() const noexcept { return this->owns_lock(); }
    bool timed_lock(timeout limit) {
        if (limit.count() != PSHM_FOREVER) return this->try_lock_for(std::chrono::nanoseconds(limit.count()));
        this->lock();
        return true;
    }
};

}  // namespace impl

// Outside a store, these throw PSHM_ERR_MISUSE when they are used.
class interprocess_mutex : public impl::mutex_calls<impl::embedded<pshm_embedded_mutex>> {};
class interprocess_recursive_mutex : public impl::recursive_calls<impl::embedded<pshm_embedded_recursive_mutex>> {};
class interprocess_sharable_mutex : public impl::sharable_calls<impl::embedded<pshm_rwlock>> {};
class interprocess_condition : public impl::condition_calls<impl::embedded<pshm_embedded_condvar>> {};
using interprocess_condition_any = interprocess_condition;

class interprocess_semaphore : public impl::semaphore_calls<impl::embedded<pshm_semaphore>> {
public:
    interprocess_semaphore(std::uint32_t count) { post(count); }
};

template <class Mutex>
class scoped_lock : public impl::guard_calls<std::unique_lock<Mutex>> {
public:
    using impl::guard_calls<std::unique_lock<Mutex>>::guard_calls;
};
template <class Mutex, class... How>
scoped_lock(Mutex &, How...) -> scoped_lock<Mutex>;

template <class Mutex>
class sharable_lock : public impl::guard_calls<std::shared_lock<Mutex>> {
public:
    using impl::guard_calls<std::shared_lock<Mutex>>::guard_calls;
};
template <class Mutex, class... How>
sharable_lock(Mutex &, How...) -> sharable_lock<Mutex>;

}  // namespace pshm::interprocess

#endif
