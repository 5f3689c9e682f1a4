// What all of pshm.hpp shares: errors, timeouts and ownership.
#ifndef PSHM_BASE_HPP
#define PSHM_BASE_HPP

#include <pthread.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <new>
#include <stdexcept>

#include "../pshm.h"

namespace pshm {

namespace detail {

// What pshm::error and the bad_alloc of pshm::interprocess share. Each has a std::exception of its own.
class error_base {
public:
    virtual const char *what() const noexcept = 0;
    // One of PSHM_ERR_*.
    int code() const noexcept { return code_; }

protected:
    explicit error_base(int code) noexcept : code_(code) {}
    error_base(const error_base &) = default;
    error_base &operator=(const error_base &) = default;
    virtual ~error_base() = default;

private:
    int code_;
};

}  // namespace detail

// A failed call.
class error : public std::runtime_error, public detail::error_base {
public:
    // Describes this thread's last failure, which had the number `code`.
    explicit error(int code)
        : std::runtime_error(*pshm_last_error() ? pshm_last_error() : pshm_strerror(code)),
          error_base(code),
          rank_(pshm_last_error_rank()) {}

    error(int code, const char *text) : std::runtime_error(text), error_base(code), rank_(PSHM_NO_RANK) {}

    // The cause and the remedy.
    const char *what() const noexcept override { return std::runtime_error::what(); }
    // The rank that it names, or PSHM_NO_RANK.
    int rank() const noexcept { return rank_; }

private:
    int rank_;
};

// How long a call may wait: a duration, a point in time, pshm::now or pshm::forever.
// A time that has passed means pshm::now.
class timeout {
public:
    constexpr explicit timeout(std::int64_t nanoseconds) noexcept : nanoseconds_(nanoseconds) {}

    template <class Rep, class Period>
    constexpr timeout(std::chrono::duration<Rep, Period> span) noexcept : nanoseconds_(clamp(span)) {}

    // Subtracting in floating point keeps time_point::max() from overflowing.
    template <class Clock, class Duration>
    timeout(std::chrono::time_point<Clock, Duration> when)
        : timeout(wide(when.time_since_epoch()) - wide(Clock::now().time_since_epoch())) {}

    // As pshm.h takes it.
    constexpr std::int64_t count() const noexcept { return nanoseconds_; }

private:
    using wide = std::chrono::duration<long double, std::nano>;

    static constexpr std::int64_t clamp(wide span) noexcept {
        if (!(span.count() > 0)) return PSHM_NOW;
        if (span.count() >= static_cast<long double>(INT64_MAX)) return PSHM_FOREVER;
        return span.count() < 1 ? 1 : static_cast<std::int64_t>(span.count());
    }

    std::int64_t nanoseconds_;
};

inline constexpr timeout now{PSHM_NOW};
inline constexpr timeout forever{PSHM_FOREVER};

namespace detail {

inline void check(int code) {
    if (code != PSHM_OK) throw error(code);
}

// As check, but false if the call ran out of time.
inline bool in_time(int code) {
    if (code == PSHM_ERR_TIMED_OUT || code == PSHM_ERR_WOULD_BLOCK) return false;
    check(code);
    return true;
}

// The process that took a pointer into shared memory. In a forked child, only the parent keeps that memory in use.
class origin {
public:
    void check() const {
        if (*forks_ != forks_then_) refuse();
    }

private:
    [[noreturn, gnu::cold]] static void refuse() {
        throw error(PSHM_ERR_FORKED, "this memory belongs to the parent process; open it again in the child");
    }

    static const unsigned long long *counter() {
        // It changes only in a new child, which has one thread.
        static unsigned long long forks;
        static const int failure = pthread_atfork(nullptr, nullptr, [] { forks++; });
        if (failure) throw std::bad_alloc();
        return &forks;
    }

    // Each shared library may have a counter of its own.
    const unsigned long long *forks_ = counter();
    unsigned long long forks_then_ = *forks_;
};

template <auto Free>
struct freer {
    template <class T>
    void operator()(T *raw) const noexcept {
        Free(raw);
    }
};

// Owns a handle of pshm.h.
template <class T, auto Free>
using handle = std::unique_ptr<T, freer<Free>>;

// Calls a function whose last parameter receives its result, and returns that.
template <class T, class Function, class... Arguments>
T result(Function function, Arguments... arguments) {
    T value{};
    check(function(arguments..., &value));
    return value;
}

}  // namespace detail
}  // namespace pshm

#endif
