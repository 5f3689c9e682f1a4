// The ends of topics, work queues and services, and waiting for many. The manual is docs/languages/c-channels.md.
// A channel carries a value T, a slice T[], or by default bytes. A call that runs out of time throws; its twin named
// try_… returns false or nothing instead.
#ifndef PSHM_CHANNEL_HPP
#define PSHM_CHANNEL_HPP

#include <functional>
#include <string>
#include <vector>

#include "job.hpp"
#include "samples.hpp"
#include "store.hpp"

namespace pshm {
namespace detail {

template <int End, class T, class A>
class channel_end;

}  // namespace detail

namespace channel {

// Settings for any number of ends, of any types. Opening checks them.
class options {
public:
    // `setting` is one of PSHM_CHANNEL_*.
    options &set(int setting, std::int64_t value) {
        settings_.emplace_back(setting, value);
        return *this;
    }
    // Keeps the samples on this GPU, or on whichever of these the channel is. The ends' types are then their headers.
    options &on_gpu(const gpu::device &device) {
        place_ = [device](pshm_channel_options *raw) { return pshm_channel_options_set_gpu(raw, device.get()); };
        return *this;
    }
    options &on_any_gpu(const gpu::devices &all) {
        place_ = [all](pshm_channel_options *raw) { return pshm_channel_options_set_any_gpu(raw, all.get()); };
        return *this;
    }

private:
    template <int, class, class>
    friend class detail::channel_end;

    std::vector<std::pair<int, std::int64_t>> settings_;
    std::function<int(pshm_channel_options *)> place_;
};

}  // namespace channel

namespace detail {

// One of PSHM_END_*, which any number of threads may use at once. A is void unless it is a service's.
template <int End, class T, class A = void>
class channel_end {
public:
    // Of a channel that goes with its last member.
    explicit channel_end(const std::string &name, const channel::options &options = {})
        : raw_(result<pshm_channel *>(pshm_channel_open, End, whole(name), with_types(options).get())) {}
    // Of a channel that a store keeps.
    channel_end(const store &in, const std::string &name, const channel::options &options = {})
        : raw_(result<pshm_channel *>(pshm_channel_open_in_store, in.get(), End, whole(name),
                                      with_types(options).get())) {}

    // Of a channel on a GPU.
    gpu::device device() const { return gpu::device(result<pshm_device *>(pshm_channel_device, get())); }

    const pshm_channel *get() const noexcept { return raw_.get(); }

private:
    using raw_options = handle<pshm_channel_options, pshm_channel_options_free>;

    static const char *whole(const std::string &name) {
        if (name.find('\0') != name.npos) throw std::invalid_argument("a channel's name may not contain a zero byte");
        return name.c_str();
    }

    static raw_options with_types(const channel::options &options) {
        raw_options raw(result<pshm_channel_options *>(pshm_channel_options_new));
        for (auto [setting, value] : options.settings_) check(pshm_channel_options_set(raw.get(), setting, value));
        if (options.place_) check(options.place_(raw.get()));
        set_type<T>(pshm_channel_options_set_type, raw.get());
        if constexpr (!std::is_void_v<A>) set_type<A>(pshm_channel_options_set_answer_type, raw.get());
        return raw;
    }

    // Bytes are what pshm.h starts with, under Rust's name for them.
    template <class Carried, class Set>
    static void set_type([[maybe_unused]] Set set, [[maybe_unused]] pshm_channel_options *raw) {
        if constexpr (!std::is_same_v<Carried, std::byte[]>) {
            check(set(raw, type_of<typename carried<Carried>::value>().get(), carried<Carried>::is_slice));
        }
    }

    handle<pshm_channel, pshm_channel_free> raw_;
};

template <int End, class T>
class sender : public channel_end<End, T>, public lender<sender<End, T>, T, pshm_channel_loan, pshm_channel_loan_gpu> {
    using input = typename carried<T>::input;

public:
    using channel_end<End, T>::channel_end;

    void publish(channel::loan<T> filled_loan) const {
        check(pshm_channel_publish(this->get(), filled_loan.get(), nullptr));
    }
    void send(input value, timeout wait = forever) const { check(copy(value, wait)); }
    bool try_send(input value, timeout wait = now) const { return in_time(copy(value, wait)); }

    // How many subscribers or workers there are.
    std::size_t receivers() const { return result<std::size_t>(pshm_channel_receivers, this->get()); }
    void wait_for_receivers(std::size_t count, timeout wait = forever) const {
        check(pshm_channel_wait_for_receivers(this->get(), count, wait.count()));
    }
    // The most bytes that a sample can have.
    std::size_t largest() const noexcept { return pshm_channel_largest(this->get()); }

private:
    int copy(input value, timeout wait) const noexcept {
        const bytes given = carried<T>::bytes_of(value);
        return pshm_channel_send(this->get(), given.data(), given.size(), wait.count(), nullptr);
    }
};

inline auto receiving(const pshm_channel *from, timeout wait) noexcept {
    return [from, wait](pshm_sample *out) { return pshm_channel_recv(from, wait.count(), out); };
}

template <int End, class T>
class receiver : public channel_end<End, T> {
public:
    using channel_end<End, T>::channel_end;

    channel::sample<T> recv(timeout wait = forever) const {
        return filled<channel::sample<T>>(receiving(this->get(), wait));
    }
    std::optional<channel::sample<T>> try_recv(timeout wait = now) const {
        return filled_in_time<channel::sample<T>>(receiving(this->get(), wait));
    }

    // How many samples this subscriber has lost, or how many of the work queue's have run out of retries.
    std::uint64_t lost() const { return result<std::uint64_t>(pshm_channel_lost, this->get()); }
};

}  // namespace detail

namespace channel {

template <class T = std::byte[]>
using publisher = detail::sender<PSHM_END_PUBLISHER, T>;
template <class T = std::byte[]>
using subscriber = detail::receiver<PSHM_END_SUBSCRIBER, T>;
template <class T = std::byte[]>
using producer = detail::sender<PSHM_END_PRODUCER, T>;
template <class T = std::byte[]>
using worker = detail::receiver<PSHM_END_WORKER, T>;

// Calls a service with a Q, and gets answers of A. Any number of its calls may be in flight.
template <class Q = std::byte[], class A = std::byte[]>
class client : public detail::channel_end<PSHM_END_CLIENT, Q, A>,
               public detail::lender<client<Q, A>, Q, pshm_channel_loan, pshm_channel_loan_gpu> {
    using input = typename detail::carried<Q>::input;

public:
    using detail::channel_end<PSHM_END_CLIENT, Q, A>::channel_end;

    // Sends a copy, and gives the first answer. Running out of time abandons the call.
    sample<A> call(input value, timeout wait = forever) const {
        return detail::filled<sample<A>>(copying(pshm_channel_call, value, wait));
    }
    std::optional<sample<A>> try_call(input value, timeout wait) const {
        return detail::filled_in_time<sample<A>>(copying(pshm_channel_call, value, wait));
    }

    // Each starts a call, which waits in the channel until a server takes it.
    channel::call<A> publish(channel::loan<Q> value) const {
        return detail::filled<channel::call<A>>(
            [&](pshm_call *out) { return pshm_channel_publish(this->get(), value.get(), out); });
    }
    channel::call<A> send(input value, timeout wait = forever) const {
        return detail::filled<channel::call<A>>(copying(pshm_channel_send, value, wait));
    }
    std::optional<channel::call<A>> try_send(input value, timeout wait = now) const {
        return detail::filled_in_time<channel::call<A>>(copying(pshm_channel_send, value, wait));
    }

    std::size_t receivers() const { return detail::result<std::size_t>(pshm_channel_receivers, this->get()); }
    void wait_for_receivers(std::size_t count, timeout wait = forever) const {
        detail::check(pshm_channel_wait_for_receivers(this->get(), count, wait.count()));
    }
    // The most bytes that a call, or one answer, can have.
    std::size_t largest() const noexcept { return pshm_channel_largest(this->get()); }

private:
    template <class Start>
    auto copying(Start start, input value, timeout wait) const noexcept {
        return [this, start, wait, given = detail::carried<Q>::bytes_of(value)](auto *out) {
            return start(this->get(), given.data(), given.size(), wait.count(), out);
        };
    }
};

// Takes a service's calls, which carry a Q and are answered with A.
template <class Q = std::byte[], class A = std::byte[]>
class server : public detail::channel_end<PSHM_END_SERVER, Q, A> {
public:
    using detail::channel_end<PSHM_END_SERVER, Q, A>::channel_end;

    request<Q, A> recv(timeout wait = forever) const {
        return detail::filled<request<Q, A>>(detail::receiving(this->get(), wait));
    }
    std::optional<request<Q, A>> try_recv(timeout wait = now) const {
        return detail::filled_in_time<request<Q, A>>(detail::receiving(this->get(), wait));
    }

    // Waits for one request, and takes those that are there with it, up to `most` in all.
    std::vector<request<Q, A>> recv_batch(std::size_t most, timeout wait = forever) const {
        std::vector<request<Q, A>> batch;
        detail::check(take_batch(most, wait, batch));
        return batch;
    }
    std::vector<request<Q, A>> try_recv_batch(std::size_t most, timeout wait = now) const {
        std::vector<request<Q, A>> batch;
        detail::in_time(take_batch(most, wait, batch));
        return batch;
    }

    // The most bytes that a call, or one answer, can have.
    std::size_t largest() const noexcept { return pshm_channel_largest(this->get()); }

private:
    int take_batch(std::size_t most, timeout wait, std::vector<request<Q, A>> &batch) const {
        // All room comes first, so that no request is taken and then lost.
        batch.reserve(most);
        const std::unique_ptr<pshm_sample[]> taken(new pshm_sample[most]);
        std::size_t count = 0;
        const int code = pshm_channel_recv_batch(this->get(), taken.get(), most, wait.count(), &count);
        for (std::size_t at = 0; at < count; at++) *batch.emplace_back().get() = taken[at];
        return code;
    }
};

// Borrows an end, a call or a job's endpoint to wait for. pshm_source says when each is ready.
class source {
public:
    template <int End, class T, class A>
    source(const detail::channel_end<End, T, A> &end) noexcept : raw_{end.get(), nullptr, nullptr, {}} {}
    template <class A>
    source(const call<A> &started) noexcept : raw_{nullptr, started.get(), nullptr, {}} {}
    source(const endpoint &job) noexcept : raw_{nullptr, nullptr, job.get(), {}} {}

private:
    pshm_source raw_;
};

}  // namespace channel

namespace detail {

// Calls `find(array, count, &index)`, and returns the index unless it ran out of time.
template <class Find>
std::optional<std::size_t> find_ready(values<channel::source> sources, Find find) {
    static_assert(std::is_standard_layout_v<channel::source> && sizeof(channel::source) == sizeof(pshm_source));
    std::size_t index = 0;
    const int code = find(reinterpret_cast<const pshm_source *>(sources.data()), sources.size(), &index);
    return in_time(code) ? std::optional(index) : std::nullopt;
}

}  // namespace detail

namespace channel {

// The index of a source that is ready. Use that with a try_… call, since it may have nothing after all.
inline std::optional<std::size_t> try_wait_any(values<source> sources, timeout wait = now) {
    return detail::find_ready(sources, [wait](const pshm_source *raw, std::size_t count, std::size_t *index) {
        return pshm_channel_wait_any(raw, count, wait.count(), index);
    });
}

inline std::size_t wait_any(values<source> sources, timeout wait = forever) {
    if (const auto index = try_wait_any(sources, wait)) return *index;
    throw error(wait.count() == PSHM_NOW ? PSHM_ERR_WOULD_BLOCK : PSHM_ERR_TIMED_OUT);
}

// One descriptor for poll or epoll, which stands for any number of sources.
class notifier {
public:
    notifier() : raw_(detail::result<pshm_notifier *>(pshm_notifier_open)) {}

    int fd() const noexcept { return pshm_notifier_fd(raw_.get()); }
    // The index of a source that is ready. If none is, the descriptor is quiet until one of these may be.
    std::optional<std::size_t> watch(values<source> sources) const {
        return detail::find_ready(sources, [this](const pshm_source *raw, std::size_t count, std::size_t *index) {
            return pshm_notifier_watch(raw_.get(), raw, count, index);
        });
    }

private:
    detail::handle<pshm_notifier, pshm_notifier_free> raw_;
};

}  // namespace channel
}  // namespace pshm

#endif
