// A store's mutexes, condition variables and barriers. The manual is docs/languages/c-stores.md.
#ifndef PSHM_LOCKS_HPP
#define PSHM_LOCKS_HPP

#include <chrono>
#include <mutex>
#include <string>
#include <vector>

#include "base.hpp"
#include "store.hpp"

namespace pshm {
namespace detail {

// What std::lock_guard and std::unique_lock ask for, given `int attempt(std::int64_t timeout)`.
template <class Lock>
class timed_lockable {
public:
    void lock() { check(attempt(forever)); }
    bool try_lock() { return try_lock_for(now); }
    bool try_lock_for(timeout limit) { return in_time(attempt(limit)); }
    bool try_lock_until(timeout limit) { return try_lock_for(limit); }

private:
    int attempt(timeout limit) { return static_cast<Lock *>(this)->attempt(limit.count()); }
};

}  // namespace detail

// A lock, and a value behind it unless T is void. Locking succeeds after a holder's death; see owner_died.
template <class T = void>
class mutex : public detail::timed_lockable<mutex<T>> {
public:
    // If it is new, its value is constructed from the arguments.
    template <class... Arguments>
    mutex(opening way, const store &in, const std::string &name, Arguments &&...arguments)
        : mutex(detail::open_with<T, pshm_mutex>(
              [&](auto type, auto initializer, auto context, auto out) {
                  return pshm_mutex_open(in.get(), way.how, name.c_str(), type, initializer, context,
                                         way.limit.count(), out);
              },
              arguments...)) {}
    mutex(finding way, const store &in, const std::string &name) : mutex(way, in, name, detail::no_value()) {}
    // Takes over a handle.
    explicit mutex(pshm_mutex *raw) : raw_(raw), value_(detail::result<void *>(pshm_mutex_data, raw)) {}

    // It does nothing unless this thread has locked it by this object.
    void unlock() noexcept { pshm_mutex_unlock(get()); }

    // True from when a locker finds a holder dead until any process calls mark_repaired. Ask with the lock held.
    bool owner_died() const { return detail::result<bool>(pshm_mutex_owner_died, get()); }
    // Needs the lock.
    void mark_repaired() { detail::check(pshm_mutex_mark_repaired(get())); }

    // The value. Use it only with the lock. In a forked child these throw PSHM_ERR_FORKED.
    std::add_lvalue_reference_t<T> operator*() const { return *operator->(); }
    T *operator->() const {
        origin_.check();
        return static_cast<T *>(value_);
    }

    pshm_mutex *get() const noexcept { return raw_.get(); }

private:
    friend detail::timed_lockable<mutex>;
    int attempt(std::int64_t limit) {
        bool has_died;
        return pshm_mutex_lock(get(), limit, &has_died);
    }

    detail::handle<pshm_mutex, pshm_mutex_free> raw_;
    void *value_;
    detail::origin origin_;
};

// A fixed number of mutexes under one name. New values are constructed as those of an array are.
template <class T = void>
class mutexes {
public:
    template <class... Arguments>
    mutexes(opening way, const store &in, const std::string &name, std::size_t len, Arguments &&...arguments) {
        auto open = [&](auto type, auto initializer, auto context, auto out) {
            return pshm_mutexes_open(in.get(), way.how, name.c_str(), type, len, initializer, context,
                                     way.limit.count(), out);
        };
        detail::handle<pshm_mutexes, pshm_mutexes_free> all(detail::open_with<T, pshm_mutexes>(open, arguments...));
        len = pshm_mutexes_len(all.get());
        each_.reserve(len);
        for (std::size_t index = 0; index < len; index++)
            each_.emplace_back(detail::result<pshm_mutex *>(pshm_mutexes_get, all.get(), index));
    }
    mutexes(finding way, const store &in, const std::string &name) : mutexes(way, in, name, 0, detail::no_value()) {}

    std::size_t size() const noexcept { return each_.size(); }
    // Throws std::out_of_range.
    mutex<T> &operator[](std::size_t index) { return each_.at(index); }
    auto begin() noexcept { return each_.begin(); }
    auto end() noexcept { return each_.end(); }

private:
    std::vector<mutex<T>> each_;
};

// Lets a mutex's holder wait until its value has changed.
class condvar {
public:
    condvar(opening way, const store &in, const std::string &name)
        : raw_(detail::result<pshm_condvar *>(pshm_condvar_open, in.get(), way.how, name.c_str(), way.limit.count())) {}

    // `is_done` is tested at once, after each notification, and after the death of any of the store's users.
    // If the wait finds that the value awaits repair, it returns false at once, with the lock; see owner_died.
    template <class T, class Condition>
    bool wait(std::unique_lock<mutex<T>> &lock, Condition is_done) const {
        return wait_for(lock, forever, std::move(is_done));
    }

    // As wait, or false if time ran out. It returns with the lock, for which it waits beyond the limit if it must.
    template <class T, class Condition>
    bool wait_for(std::unique_lock<mutex<T>> &lock, timeout limit, Condition is_done) const {
        const auto began = std::chrono::steady_clock::now();
        while (!is_done()) {
            const timeout left = std::chrono::nanoseconds(limit.count()) - (std::chrono::steady_clock::now() - began);
            bool has_died;
            const int code = pshm_condvar_wait(get(), lock.mutex() ? lock.mutex()->get() : nullptr, nullptr, nullptr,
                                               limit.count() == PSHM_FOREVER ? PSHM_FOREVER : left.count(), &has_died);
            if (!detail::in_time(code)) {
                lock.mutex()->lock();
                return !lock.mutex()->owner_died() && is_done();
            }
            if (has_died) return false;
        }
        return true;
    }

    void notify_all() const { detail::check(pshm_condvar_notify(get())); }

    pshm_condvar *get() const noexcept { return raw_.get(); }

private:
    detail::handle<pshm_condvar, pshm_condvar_free> raw_;
};

// Lets a fixed number of threads or processes wait for each other. If a party dies, waits throw
// PSHM_ERR_PARTY_DIED until a reset.
class barrier {
public:
    barrier(opening way, const store &in, const std::string &name, std::size_t parties)
        : raw_(detail::result<pshm_store_barrier *>(pshm_store_barrier_open, in.get(), way.how, name.c_str(), parties,
                                                    way.limit.count())) {}
    barrier(finding way, const store &in, const std::string &name) : barrier(way, in, name, 0) {}

    // True for the last to arrive. One that throws PSHM_ERR_TIMED_OUT has not arrived.
    bool wait(timeout limit = forever) const {
        return detail::result<bool>(pshm_store_barrier_wait, get(), limit.count());
    }
    // Forgets dead parties and all arrivals. Every survivor may call it.
    void reset() const { detail::check(pshm_store_barrier_reset(get())); }
    std::size_t parties() const noexcept { return pshm_store_barrier_parties(get()); }

    pshm_store_barrier *get() const noexcept { return raw_.get(); }

private:
    detail::handle<pshm_store_barrier, pshm_store_barrier_free> raw_;
};

}  // namespace pshm

#endif
