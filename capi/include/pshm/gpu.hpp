// Sharing GPUs: the pool, tokens and engine locks. The manual is docs/languages/c-stores.md.
#ifndef PSHM_GPU_HPP
#define PSHM_GPU_HPP

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "base.hpp"
#include "locks.hpp"
#include "store.hpp"

namespace pshm::gpu {

// How to create a partition. One that joins adopts the settings that it omits.
class partition_options {
public:
    partition_options() : raw_(detail::result<pshm_partition_options *>(pshm_partition_options_new)) {}

    partition_options &gpus(const std::vector<std::string> &names) {
        std::vector<const char *> texts;
        for (const auto &name : names) texts.push_back(name.c_str());
        detail::check(pshm_partition_options_set_gpus(get(), texts.data(), texts.size()));
        return *this;
    }
    // Without it, {"0", "1"} would be taken for the two ends of one string.
    partition_options &gpus(std::initializer_list<std::string> names) { return gpus(std::vector(names)); }

    // Gives one of PSHM_PARTITION_* a value.
    partition_options &set(int setting, std::int64_t value) {
        detail::check(pshm_partition_options_set(get(), setting, value));
        return *this;
    }

    pshm_partition_options *get() const noexcept { return raw_.get(); }

private:
    detail::handle<pshm_partition_options, pshm_partition_options_free> raw_;
};

// The fields are those of pshm_gpu_request.
struct request {
    std::string label;
    std::uint32_t pid;
    int state;
    int gpu;
    int token;
};

// Some GPUs, and the tasks that share them. A GPU is an index into gpus().
class partition {
public:
    // Finds it, or creates it if the options give its GPUs.
    partition(const store &in, const std::string &name, const partition_options &options = {}, timeout limit = forever)
        : raw_(detail::result<pshm_partition *>(pshm_partition_open, in.get(), name.c_str(), options.get(),
                                                limit.count())) {
        for (int gpu = 0; gpu < pshm_partition_gpu_count(get()); gpu++)
            gpus_.push_back(detail::result<const char *>(pshm_partition_gpu_name, get(), gpu));
    }

    const std::vector<std::string> &gpus() const noexcept { return gpus_; }
    int tokens_per_gpu() const noexcept { return pshm_partition_tokens_per_gpu(get()); }

    // Holders and leases first, and then the others in the order of their service.
    std::vector<request> requests(timeout limit = forever) const {
        std::vector<request> all;
        detail::with_callback<const pshm_gpu_request *>(
            [&](const pshm_gpu_request *it) { all.push_back({it->label, it->pid, it->state, it->gpu, it->token}); },
            [&](auto visit, void *context) { return pshm_partition_requests(get(), visit, context, limit.count()); });
        return all;
    }

    pshm_partition *get() const noexcept { return raw_.get(); }

private:
    detail::handle<pshm_partition, pshm_partition_free> raw_;
    std::vector<std::string> gpus_;
};

// A share of the first GPU from `preferred` on that has the fewest leases.
class lease {
public:
    explicit lease(const partition &pool, int preferred = 0, timeout limit = forever) {
        raw_.reset(detail::result<pshm_lease *>(pshm_partition_lease, pool.get(), preferred, limit.count(), &gpu_));
    }

    int gpu() const noexcept { return gpu_; }

private:
    detail::handle<pshm_lease, pshm_lease_free> raw_;
    int gpu_;
};

// An engine lock of a token's GPU, for std::lock_guard. A token has one locked at a time, and must outlive it.
class engine : public detail::timed_lockable<engine> {
public:
    void unlock() noexcept { pshm_task_unlock(task_); }

private:
    friend class token;
    friend class tokens;
    friend detail::timed_lockable<engine>;
    using locker = int (*)(pshm_task *, int, std::int64_t);

    engine(pshm_task *task, locker how, int which) noexcept : task_(task), how_(how), which_(which) {}
    engine(pshm_task *task, int gpu, int which) noexcept : task_(task), which_(which), gpu_(gpu) {}
    int attempt(std::int64_t limit) {
        return how_ ? how_(task_, which_, limit) : pshm_task_lock_on(task_, gpu_, which_, limit);
    }

    pshm_task *task_;
    locker how_ = nullptr;
    int which_;
    int gpu_ = PSHM_NO_INDEX;
};

// The right to use a GPU, until it is destroyed.
class token {
public:
    engine execute, copy_in, copy_out;

    // The copy engines that a copy from another GPU to this one needs on both.
    engine migration(int from_gpu) const noexcept { return {held_.get(), pshm_task_lock_migration, from_gpu}; }

    int gpu() const noexcept { return grant_.gpu; }
    // Which of the partition's tokens it is.
    int index() const noexcept { return grant_.token; }
    // The GPU of the task's last token, if that was another.
    std::optional<int> moved_from() const noexcept {
        return grant_.moved_from == PSHM_NO_INDEX ? std::nullopt : std::optional(grant_.moved_from);
    }
    // The last holder died with it, and may have left the GPU in use.
    bool last_holder_died() const noexcept { return grant_.last_holder_died; }

private:
    friend class task;
    friend class tokens;
    // It keeps the task's handle alive, so the two may go in either order.
    struct releaser {
        std::shared_ptr<pshm_task> owner;
        void operator()(pshm_task *raw) const noexcept { pshm_task_release(raw); }
    };

    token(const std::shared_ptr<pshm_task> &of, pshm_gpu_grant grant) noexcept
        : execute(of.get(), pshm_task_lock, PSHM_ENGINE_EXECUTE),
          copy_in(of.get(), pshm_task_lock, PSHM_ENGINE_COPY_IN),
          copy_out(of.get(), pshm_task_lock, PSHM_ENGINE_COPY_OUT),
          held_(of.get(), releaser{of}),
          grant_(grant) {}

    std::unique_ptr<pshm_task, releaser> held_;
    pshm_gpu_grant grant_;
};

// The right to use several GPUs, until it is destroyed. It has one engine locked at a time.
class tokens {
public:
    // In the order of their GPUs.
    const std::vector<pshm_gpu_grant> &grants() const noexcept { return grants_; }
    // One of PSHM_ENGINE_*.
    engine engine_of(int gpu, int which) const noexcept { return {held_.get(), gpu, which}; }

private:
    friend class task;
    tokens(const std::shared_ptr<pshm_task> &of, std::vector<pshm_gpu_grant> grants) noexcept
        : held_(of.get(), token::releaser{of}), grants_(std::move(grants)) {}

    std::unique_ptr<pshm_task, token::releaser> held_;
    std::vector<pshm_gpu_grant> grants_;
};

// Makes one request at a time. One thread at a time uses it and its tokens.
class task {
public:
    task(const partition &in, const std::string &label)
        : raw_(detail::result<pshm_task *>(pshm_task_new, in.get(), label.c_str()), pshm_task_free) {}
    task(task &&) = default;
    task &operator=(task &&) = default;

    // For its later requests. Larger is more urgent.
    void set_level(std::int32_t level) { detail::check(pshm_task_set_level(get(), level)); }
    // Earlier is more urgent, and any deadline is more urgent than any level.
    void set_deadline(std::chrono::steady_clock::time_point when) {
        // time_point::min() would overflow.
        const std::chrono::nanoseconds ahead = std::max(when, {}) - std::chrono::steady_clock::now();
        detail::check(pshm_task_set_deadline(get(), ahead.count()));
    }

    token acquire() { return *try_acquire(forever); }
    std::optional<token> try_acquire(timeout limit = now) {
        pshm_gpu_grant grant;
        if (!detail::in_time(pshm_task_acquire(get(), limit.count(), &grant))) return std::nullopt;
        return token(raw_, grant);
    }

    // A token on each of `count` different GPUs, all at once.
    tokens acquire_several(std::size_t count) { return *try_acquire_several(count, forever); }
    std::optional<tokens> try_acquire_several(std::size_t count, timeout limit = now) {
        std::vector<pshm_gpu_grant> grants(count);
        if (!detail::in_time(pshm_task_acquire_several(get(), count, limit.count(), grants.data()))) return std::nullopt;
        return tokens(raw_, std::move(grants));
    }

    pshm_task *get() const noexcept { return raw_.get(); }

private:
    std::shared_ptr<pshm_task> raw_;
};

}  // namespace pshm::gpu

#endif
