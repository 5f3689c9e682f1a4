// Locks with names. Each lies in a given store, or else in a small store of its own.
#ifndef PSHM_INTERPROCESS_NAMED_LOCKS_HPP
#define PSHM_INTERPROCESS_NAMED_LOCKS_HPP

#include <cstdint>
#include <string>

#include "common.hpp"
#include "locks.hpp"

namespace pshm::interprocess {
namespace impl {

// How the name of a lock's own store starts. So locks of two kinds may have one name, and shared memory too.
template <class Raw>
inline constexpr const char *prefix_of = nullptr;
template <>
inline constexpr const char *prefix_of<pshm_embedded_mutex> = "mutex.";
template <>
inline constexpr const char *prefix_of<pshm_embedded_recursive_mutex> = "recursive_mutex.";
template <>
inline constexpr const char *prefix_of<pshm_rwlock> = "sharable_mutex.";
template <>
inline constexpr const char *prefix_of<pshm_embedded_condvar> = "condition.";
template <>
inline constexpr const char *prefix_of<pshm_semaphore> = "semaphore.";

// The `Place` of a named lock. A forked child may use it, for as long as the parent has it too.
template <class Raw>
class named {
public:
    named(opening way, const store &in, const std::string &name) : named(way, in, name, 0) {
        static_assert(!std::is_same_v<Raw, pshm_semaphore>, "a semaphore needs its count");
    }
    named(opening way, const std::string &name, const store_options &options = {})
        : named(way, own_store(way, name, options), "lock") {}

    static bool remove(const std::string &name, const store_options &options = {}) noexcept {
        return remove_store([&] { return store_name(name, prefix_of<Raw>); }, options);
    }

    Raw *native_handle() const noexcept { return memory_ ? raw_ : nullptr; }

protected:
    named() = default;
    named(opening way, const store &in, const std::string &name, [[maybe_unused]] std::uint32_t count) {
        const std::int64_t limit = way.limit.count();
        if constexpr (std::is_same_v<Raw, pshm_semaphore>) {
            memory_.reset(
                result<pshm_memory *>(pshm_semaphore_open, in.get(), way.how, name.c_str(), count, limit, &raw_));
        } else if constexpr (std::is_same_v<Raw, pshm_rwlock>) {
            memory_.reset(result<pshm_memory *>(pshm_rwlock_open, in.get(), way.how, name.c_str(), nullptr, nullptr,
                                                nullptr, limit, &raw_));
        } else {
            memory_.reset(result<pshm_memory *>(pshm_object_open, in.get(), way.how, name.c_str(), type_of<Raw>().get(),
                                                nullptr, nullptr, limit));
            raw_ = static_cast<Raw *>(data());
        }
    }

    static store own_store(opening way, const std::string &name, const store_options &options) {
        return store_for_one(way, store_name(name, prefix_of<Raw>), 0, options);
    }

    void *data() const {
        void *address;
        check(pshm_memory_data(memory_.get(), &address, nullptr));
        return address;
    }

    memory_handle memory_;
    Raw *raw_ = nullptr;
};

class named_count : public named<pshm_semaphore> {
public:
    // One that exists keeps its count.
    named_count(opening way, const store &in, const std::string &name, std::uint32_t count)
        : named(way, in, name, count) {}
    named_count(finding way, const store &in, const std::string &name) : named(way, in, name, 0) {}
    named_count(opening way, const std::string &name, std::uint32_t count, const store_options &options = {})
        : named(way, own_store(way, name, options), "lock", count) {}
    named_count(finding way, const std::string &name, const store_options &options = {})
        : named_count(way, name, 0, options) {}
};

template <class T>
class named_value : public named<pshm_rwlock> {
public:
    // If it is new, its value is constructed from the arguments.
    template <class... Arguments>
    named_value(opening way, const store &in, const std::string &name, Arguments &&...arguments) {
        auto open = [&](auto type, auto initializer, auto context, auto out) {
            return pshm_rwlock_open(in.get(), way.how, name.c_str(), type, initializer, context, way.limit.count(),
                                    &raw_, out);
        };
        memory_.reset(open_with<T, pshm_memory>(open, arguments...));
        value_ = static_cast<T *>(data());
    }
    named_value(finding way, const store &in, const std::string &name) : named_value(way, in, name, no_value()) {}

    // Use it only with the lock.
    T &operator*() const noexcept { return *value_; }
    T *operator->() const noexcept { return value_; }

private:
    T *value_;
};

}  // namespace impl

using named_mutex = impl::mutex_calls<impl::named<pshm_embedded_mutex>>;
using named_recursive_mutex = impl::recursive_calls<impl::named<pshm_embedded_recursive_mutex>>;
using named_sharable_mutex = impl::sharable_calls<impl::named<pshm_rwlock>>;
using named_condition = impl::condition_calls<impl::named<pshm_embedded_condvar>>;
using named_condition_any = named_condition;
using named_semaphore = impl::semaphore_calls<impl::named_count>;
// A named_sharable_mutex in a store, with a value behind it. It is Rust's RwLock<T>.
template <class T>
using named_sharable = impl::sharable_calls<impl::named_value<T>>;

}  // namespace pshm::interprocess

#endif
