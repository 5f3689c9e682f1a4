// What a channel lends to the program: loans, samples, calls and requests. The manual is docs/languages/c-channels.md.
#ifndef PSHM_SAMPLES_HPP
#define PSHM_SAMPLES_HPP

#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <type_traits>
#include <utility>

#include "base.hpp"
#include "devices.hpp"
#include "messages.hpp"

namespace pshm {
namespace channel {

// The PSHM_ERR_UNANSWERED of a call that will get no further answer.
class unanswered : public error {
public:
    unanswered() : error(PSHM_ERR_UNANSWERED), server_died_(pshm_last_error_server_died()) {}

    // False if the server destroyed or finished the request instead.
    bool server_died() const noexcept { return server_died_; }

private:
    bool server_died_;
};

}  // namespace channel

namespace detail {

inline int unless_unanswered(int code) {
    if (code == PSHM_ERR_UNANSWERED) throw channel::unanswered();
    return code;
}

// What a channel of T carries: one value, or for T[] any number. `input` is what a send copies.
template <class T>
struct carried {
    static constexpr bool is_slice = false;
    using value = T;
    using input = const T &;
    static bytes bytes_of(input given) noexcept { return {std::addressof(given), sizeof(T)}; }
};

template <class T>
struct carried<T[]> {
    static constexpr bool is_slice = true;
    using value = T;
    using input = std::conditional_t<std::is_same_v<T, std::byte>, bytes, values<T>>;
    static bytes bytes_of(input given) noexcept { return {given.data(), length(given.size())}; }
    // A count that overflows stays too large.
    static std::size_t length(std::size_t count) noexcept {
        return count > SIZE_MAX / sizeof(T) ? SIZE_MAX : count * sizeof(T);
    }
};

// Owns a struct of pshm.h that is empty when it is zeros.
template <class Raw, auto Release>
class held {
public:
    held() noexcept = default;
    held(held &&other) noexcept : raw_(std::exchange(other.raw_, {})) {}
    held &operator=(held &&other) noexcept {
        Raw taken = std::exchange(other.raw_, {});
        Release(&raw_);
        raw_ = taken;
        return *this;
    }
    ~held() { Release(&raw_); }

    Raw *get() noexcept { return &raw_; }
    const Raw *get() const noexcept { return &raw_; }

private:
    Raw raw_{};
};

// Shows the bytes of a loan or a sample as its T.
template <class T, class Held>
class typed : public Held {
public:
    T &operator*() const noexcept { return *operator->(); }
    T *operator->() const noexcept { return static_cast<T *>(this->get()->data); }
};

template <class T, class Held>
class typed<T[], Held> : public Held {
public:
    T *data() const noexcept { return static_cast<T *>(this->get()->data); }
    std::size_t size() const noexcept { return this->get()->len / sizeof(T); }
    T *begin() const noexcept { return data(); }
    T *end() const noexcept { return data() + size(); }
    T &operator[](std::size_t index) const noexcept { return data()[index]; }
    // As a message has it, so `payload().text()` gives a string.
    bytes payload() const noexcept { return {this->get()->data, this->get()->len}; }
};

// A received sample's bytes on its GPU. Releasing it takes effect after the work of each stream that it was used on.
class received : public held<pshm_sample, pshm_sample_release> {
public:
    std::size_t gpu_size() const noexcept { return get()->gpu_len; }
    // Null if the GPU is simulated.
    template <class Value = void>
    const Value *gpu(const pshm::gpu::stream &on) const {
        return static_cast<const Value *>(result<const void *>(pshm_sample_gpu, get(), on.get()));
    }
    // Copies to the host after the stream's work so far, and waits for that.
    void gpu_read(const pshm::gpu::stream &on, std::size_t offset, void *to, std::size_t len) const {
        check(pshm_sample_gpu_read(get(), on.get(), offset, to, len));
    }
};

// Runs a call that fills the struct of a new Result, and returns that; or nothing, if it ran out of time.
template <class Result, class Fill>
std::optional<Result> filled_in_time(Fill fill) {
    std::optional<Result> result(std::in_place);
    if (!in_time(unless_unanswered(fill(result->get())))) result.reset();
    return result;
}

// As filled_in_time, but running out of time throws.
template <class Result, class Fill>
Result filled(Fill fill) {
    Result result;
    check(unless_unanswered(fill(result.get())));
    return result;
}

}  // namespace detail

namespace channel {

// A sample to fill in place, which starts with old bytes. Destroying it publishes nothing.
template <class T = std::byte[]>
class loan : public detail::typed<T, detail::held<pshm_loan, pshm_loan_discard>> {
public:
    // Keeps the first `count` values of a slice, if it has more.
    void truncate(std::size_t count) {
        static_assert(detail::carried<T>::is_slice, "only a slice can be shortened");
        detail::check(pshm_loan_truncate(this->get(), detail::carried<T>::length(count)));
    }

    // Its bytes on the GPU. Publishing or destroying it takes effect after the work of each stream that it was used on.
    std::size_t gpu_size() const noexcept { return this->get()->gpu_len; }
    // Null if the GPU is simulated.
    template <class Value = void>
    Value *gpu(const pshm::gpu::stream &on) {
        return static_cast<Value *>(detail::result<void *>(pshm_loan_gpu, this->get(), on.get()));
    }
    // Queues setting every byte.
    void gpu_fill(const pshm::gpu::stream &on, std::uint8_t value) {
        detail::check(pshm_loan_gpu_fill(this->get(), on.get(), value));
    }
    // Copies from the host after the stream's work so far, and waits for that.
    void gpu_write(const pshm::gpu::stream &on, std::size_t offset, bytes from) {
        detail::check(pshm_loan_gpu_write(this->get(), on.get(), offset, from.data(), from.size()));
    }
};

// A received sample or answer, which can move to any thread and outlive its end.
// In a work queue, destroying it says that the work is done, unless an exception does that.
template <class T = std::byte[]>
class sample : public detail::typed<const T, detail::received> {
public:
    sample() noexcept = default;
    sample(sample &&) noexcept = default;
    sample &operator=(sample &&) noexcept = default;
    ~sample() {
        if (this->get()->data && std::uncaught_exceptions() > exceptions_) fail();
    }

    // In a topic that drops, how many samples this subscriber has lost just before this one.
    std::uint64_t lost_before() const noexcept { return this->get()->lost_before; }
    // In a work queue, how many workers have died or failed with it.
    std::uint32_t retries() const noexcept { return this->get()->retries; }

    // Releases it and leaves it empty. A work queue then retries it.
    void fail() noexcept { pshm_sample_fail(this->get()); }

private:
    // Those under way when it was received are no failure of its own.
    int exceptions_ = std::uncaught_exceptions();
};

// A client's call in flight, for one thread at a time. Destroying it abandons the call.
template <class A = std::byte[]>
class [[nodiscard]] call : public detail::held<pshm_call, pshm_call_release> {
public:
    // The next answer. If none will come, these throw `unanswered`.
    sample<A> recv(timeout wait = forever) { return detail::filled<sample<A>>(taking(pshm_call_recv, wait)); }
    std::optional<sample<A>> try_recv(timeout wait = now) {
        return detail::filled_in_time<sample<A>>(taking(pshm_call_recv, wait));
    }
    // As recv, but nothing after the last part of a finished answer.
    std::optional<sample<A>> next_part(timeout wait = forever) {
        auto part = detail::filled<sample<A>>(taking(pshm_call_next_part, wait));
        return part.get()->data ? std::optional(std::move(part)) : std::nullopt;
    }

private:
    template <class Take>
    auto taking(Take take, timeout wait) noexcept {
        return [this, take, wait](pshm_sample *out) { return take(this->get(), wait.count(), out); };
    }
};

}  // namespace channel

namespace detail {

// Gives Self, whose get() suits Borrow, the calls that borrow a T.
template <class Self, class T, auto Borrow, auto BorrowOnGpu>
class lender {
public:
    channel::loan<T> loan(timeout wait = forever) const { return filled<channel::loan<T>>(one(wait)); }
    std::optional<channel::loan<T>> try_loan(timeout wait = now) const {
        return filled_in_time<channel::loan<T>>(one(wait));
    }
    channel::loan<T> loan_slice(std::size_t count, timeout wait = forever) const {
        return filled<channel::loan<T>>(many(count, wait));
    }
    std::optional<channel::loan<T>> try_loan_slice(std::size_t count, timeout wait = now) const {
        return filled_in_time<channel::loan<T>>(many(count, wait));
    }
    // `len` bytes on the channel's GPU, with T as their header.
    channel::loan<T> loan_gpu(std::size_t len, timeout wait = forever) const {
        return filled<channel::loan<T>>(borrowing(len, wait, BorrowOnGpu));
    }
    std::optional<channel::loan<T>> try_loan_gpu(std::size_t len, timeout wait = now) const {
        return filled_in_time<channel::loan<T>>(borrowing(len, wait, BorrowOnGpu));
    }

private:
    auto one(timeout wait) const noexcept {
        static_assert(!carried<T>::is_slice, "a slice needs a length; use loan_slice");
        return borrowing(sizeof(typename carried<T>::value), wait);
    }
    auto many(std::size_t count, timeout wait) const noexcept {
        static_assert(carried<T>::is_slice, "a sample of this channel is one value; use loan");
        return borrowing(carried<T>::length(count), wait);
    }
    auto borrowing(std::size_t len, timeout wait, decltype(Borrow) borrow = Borrow) const noexcept {
        const auto *from = static_cast<const Self *>(this)->get();
        return [from, len, wait, borrow](pshm_loan *out) { return borrow(from, len, wait.count(), out); };
    }
};

}  // namespace detail

namespace channel {

// A call that a server has taken, which can move to any thread. It shows the call's Q, and takes any number of answers.
// If it is destroyed unfinished, a client that asks for more than it has been given gets `unanswered`.
template <class Q = std::byte[], class A = std::byte[]>
class request : public detail::typed<const Q, detail::received>,
                public detail::lender<request<Q, A>, A, pshm_answer_loan, pshm_answer_loan_gpu> {
    using input = typename detail::carried<A>::input;

public:
    void publish(channel::loan<A> answer) const { detail::check(pshm_answer_publish(this->get(), answer.get())); }
    void send(input answer, timeout wait = forever) const { detail::check(copy(answer, wait)); }
    bool try_send(input answer, timeout wait = now) const { return detail::in_time(copy(answer, wait)); }

    // Says that the answer is complete, and leaves the request empty.
    void finish() { detail::check(pshm_answer_finish(this->get())); }
    // Whether the client has destroyed its call, or died.
    bool is_abandoned() const noexcept { return pshm_answer_is_abandoned(this->get()); }

private:
    int copy(input answer, timeout wait) const noexcept {
        const bytes given = detail::carried<A>::bytes_of(answer);
        return pshm_answer_send(this->get(), given.data(), given.size(), wait.count());
    }
};

}  // namespace channel
}  // namespace pshm

#endif
