// Jobs: joining, messages, collectives and windows. pshm.h describes each call.
#ifndef PSHM_JOB_HPP
#define PSHM_JOB_HPP

#include <string>
#include <vector>

#include "callbacks.hpp"
#include "messages.hpp"
#include "window.hpp"

namespace pshm {

// Settings for a join. What is not set comes from the environment.
class job_options {
public:
    job_options() : handle_(detail::result<pshm_job_options *>(pshm_job_options_new)) {}

    job_options &name(const std::string &text) {
        if (text.find('\0') != text.npos) throw std::invalid_argument("a job's name may not contain a zero byte");
        detail::check(pshm_job_options_set_name(handle_.get(), text.c_str()));
        return *this;
    }
    // `setting` is one of PSHM_JOB_*.
    job_options &set(int setting, std::int64_t value) {
        detail::check(pshm_job_options_set(handle_.get(), setting, value));
        return *this;
    }

    const pshm_job_options *get() const noexcept { return handle_.get(); }

private:
    detail::handle<pshm_job_options, pshm_job_options_free> handle_;
};

// One rank of a job, which any number of threads may use at once. Destroying it leaves the job.
// A call that runs out of time throws; its twin named try_… returns false or nothing instead.
class endpoint {
public:
    // Joins the job that the environment names, or else a job of one.
    endpoint() : state_(new state) { detail::check(pshm_join(nullptr, &state_->raw)); }
    explicit endpoint(const job_options &options) : state_(new state) {
        detail::check(pshm_join(options.get(), &state_->raw));
    }
    // Takes over a handle, such as pshm_join_through's.
    explicit endpoint(pshm_endpoint *raw) : state_(new state) { state_->raw = raw; }

    const pshm_endpoint *get() const noexcept { return state_ ? state_->raw : nullptr; }
    int rank() const noexcept { return pshm_rank(get()); }
    int size() const noexcept { return pshm_size(get()); }
    // One of PSHM_RANK_*.
    int status(int of) const { return detail::result<int>(pshm_rank_status, get(), of); }
    std::size_t limit(int setting) const { return detail::result<std::size_t>(pshm_limit, get(), setting); }

    void send(int to, bytes payload, timeout wait = forever) const {
        call(pshm_send, to, payload.data(), payload.size(), wait.count());
    }
    bool try_send(int to, bytes payload, timeout wait = now) const {
        return detail::in_time(attempt(pshm_send, to, payload.data(), payload.size(), wait.count()));
    }
    message recv(int from = PSHM_ANY_RANK, timeout wait = forever) const {
        message received;
        call(pshm_recv, from, wait.count(), &received.raw_);
        return received;
    }
    std::optional<message> try_recv(int from = PSHM_ANY_RANK, timeout wait = now) const {
        message received;
        if (!detail::in_time(attempt(pshm_recv, from, wait.count(), &received.raw_))) return std::nullopt;
        return received;
    }
    message recv_among(values<int> ranks, timeout wait = forever) const {
        message received;
        call(pshm_recv_among, ranks.data(), ranks.size(), wait.count(), &received.raw_);
        return received;
    }
    // Returns the message's length.
    std::size_t recv_into(int from, void *buffer, std::size_t capacity, timeout wait = forever) const {
        std::size_t len = 0;
        call(pshm_recv_into, from, buffer, capacity, wait.count(), &len);
        return len;
    }
    bool discard(int from) const { return detail::result<bool>(pshm_discard, get(), from); }

    shared_buffer create_buffer(std::size_t len) const {
        return shared_buffer(detail::result<pshm_shared_buffer *>(pshm_shared_buffer_create, get(), len));
    }
    // After a failure, `buffer` is as it was.
    void send_buffer(int to, shared_buffer &buffer, timeout wait = forever) const {
        auto *raw = buffer.handle_.get();
        call(pshm_send_shared_buffer, to, &raw, wait.count());
        static_cast<void>(buffer.handle_.release());
    }

    // Each returns the id, which may be given as PSHM_ANY_HANDLER. A handler takes a pshm::request or a
    // pshm::active_message. What it throws comes out of the call that ran it.
    template <class Function>
    int on_request(int id, Function handler) const {
        return add<pshm::request>(pshm_on_request, id, std::move(handler));
    }
    template <class Function>
    int on_reply(int id, Function handler) const {
        return add<active_message>(pshm_on_reply, id, std::move(handler));
    }
    // The handler takes a rank and its status.
    template <class Function>
    void on_departure(Function handler) const {
        auto install = [&](void *context) { call(pshm_on_departure, detail::handlers::tell<Function>, context); };
        handlers().add(std::move(handler), install);
    }

    void request(int to, int id, arguments args = {}, bytes payload = {}, timeout wait = forever) const {
        call(pshm_request, to, id, args.data(), args.size(), payload.data(), payload.size(), wait.count());
    }
    bool try_request(int to, int id, arguments args = {}, bytes payload = {}, timeout wait = now) const {
        return detail::in_time(
            attempt(pshm_request, to, id, args.data(), args.size(), payload.data(), payload.size(), wait.count()));
    }
    void request_long(int to, int id, arguments args, bytes payload, std::size_t offset, timeout wait = forever) const {
        call(pshm_request_long, to, id, args.data(), args.size(), payload.data(), payload.size(), offset, wait.count());
    }

    // Returns how many handlers ran.
    std::size_t poll() const {
        std::size_t handled = 0;
        call(pshm_poll, &handled);
        return handled;
    }
    template <class Function>
    void wait_until(Function is_done, timeout wait = forever) const {
        await(is_done, wait, pshm_wait_until);
    }
    template <class Function>
    void wait_among(values<int> ranks, Function is_done, timeout wait = forever) const {
        await(is_done, wait, pshm_wait_among, ranks.data(), ranks.size());
    }
    void wake() const { call(pshm_wake); }
    void flush(int to = PSHM_ANY_RANK, timeout wait = forever) const { call(pshm_flush, to, wait.count()); }

    void barrier(timeout wait = forever) const { call(pshm_job_barrier, wait.count()); }
    void barrier_notify(std::int64_t id = PSHM_NO_BARRIER_ID) const { call(pshm_job_barrier_notify, id); }
    // Returns the barrier's id.
    std::int64_t barrier_wait(timeout wait = forever) const {
        std::int64_t id = PSHM_NO_BARRIER_ID;
        call(pshm_job_barrier_wait, wait.count(), &id);
        return id;
    }
    void broadcast(int root, void *data, std::size_t len, timeout wait = forever) const {
        call(pshm_job_broadcast, root, data, len, wait.count());
    }
    // Gathers one value from every rank.
    template <class T>
    std::vector<T> exchange(const T &mine, timeout wait = forever) const {
        static_assert(std::is_trivially_copyable_v<T>, "only trivially copyable values can be sent");
        static_assert(!std::is_same_v<T, bool>, "std::vector<bool> is no array; exchange a char");
        std::vector<T> all(static_cast<std::size_t>(size()), mine);
        call(pshm_job_exchange, &mine, all.data(), sizeof(T), wait.count());
        return all;
    }

    pshm::window create_window(std::size_t len, std::uint32_t flags = 0) const {
        call(pshm_window_create, len, flags);
        return window(rank());
    }
    // `owner` is a rank or PSHM_COMMON.
    pshm::window window(int owner) const { return {get(), owner}; }
    void fence() const { call(pshm_fence); }

private:
    struct state {
        pshm_endpoint *raw = nullptr;
        detail::handlers handlers;
    };

    // Inside a handler, pshm refuses. The endpoint then stays in the job, and its handlers must stay too.
    static void leave(state *owned) noexcept {
        if (pshm_leave(owned->raw) == PSHM_OK) delete owned;
    }

    detail::handlers &handlers() const {
        if (!state_) throw std::logic_error("the endpoint has been moved from");
        return state_->handlers;
    }

    template <class Function, class... Arguments>
    int attempt(Function function, Arguments... given) const {
        state *owned = state_.get();  // A handler may move or destroy *this.
        int code = function(get(), given...);
        if (code == PSHM_ERR_HANDLER) owned->handlers.rethrow();
        return code;
    }

    template <class Function, class... Arguments>
    void call(Function function, Arguments... given) const {
        detail::check(attempt(function, given...));
    }

    template <class Message, class Register, class Function>
    int add(Register on, int id, Function handler) const {
        auto install = [&](void *context) { call(on, id, detail::handlers::deliver<Function, Message>, context, &id); };
        handlers().add(std::move(handler), install);
        return id;
    }

    template <class Function, class Wait, class... Ranks>
    void await(Function &is_done, timeout wait, Wait function, Ranks... ranks) const {
        detail::wait_condition<Function> condition{is_done, nullptr};
        call(function, ranks..., condition.test, &condition, wait.count());
        if (condition.thrown) std::rethrow_exception(condition.thrown);
    }

    detail::handle<state, leave> state_;
};

// A descriptor for poll or epoll. It keeps its rank in the job.
class events {
public:
    explicit events(const endpoint &of) : handle_(detail::result<pshm_events *>(pshm_events_open, of.get())) {}

    int fd() const noexcept { return pshm_events_fd(handle_.get()); }
    void clear() const { detail::check(pshm_events_clear(handle_.get())); }

private:
    detail::handle<pshm_events, pshm_events_free> handle_;
};

}  // namespace pshm

#endif
