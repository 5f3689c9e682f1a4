// What a job's ranks send and receive.
#ifndef PSHM_MESSAGES_HPP
#define PSHM_MESSAGES_HPP

#include <initializer_list>
#include <iterator>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

#include "base.hpp"

namespace pshm {

// Borrows the bytes of a string, a vector or the like.
class bytes {
public:
    constexpr bytes() noexcept = default;
    constexpr bytes(const void *data, std::size_t size) noexcept : data_(data), size_(size) {}
    // Without its final zero.
    bytes(const char *text) noexcept : bytes(text ? std::string_view(text) : std::string_view()) {}

    template <class Range, class Value = std::remove_pointer_t<decltype(std::declval<const Range &>().data())>>
    bytes(const Range &range) : bytes(range.data(), range.size() * sizeof(Value)) {
        static_assert(std::is_trivially_copyable_v<Value>, "only trivially copyable values can be sent");
    }

    const void *data() const noexcept { return data_; }
    std::size_t size() const noexcept { return size_; }
    std::string_view text() const noexcept { return {static_cast<const char *>(data_), size_}; }

private:
    const void *data_ = nullptr;
    std::size_t size_ = 0;
};

// Borrows values from a vector, an array or a list in braces, which lasts only for the call that it is written in.
template <class T>
class values {
public:
    constexpr values() noexcept = default;
    constexpr values(const T *data, std::size_t size) noexcept : data_(data), size_(size) {}
    constexpr values(std::initializer_list<T> list) noexcept : values(std::data(list), list.size()) {}

    template <class Range, class = decltype(std::data(std::declval<const Range &>()))>
    constexpr values(const Range &range) : values(std::data(range), std::size(range)) {}

    const T *data() const noexcept { return data_; }
    std::size_t size() const noexcept { return size_; }
    const T *begin() const noexcept { return data_; }
    const T *end() const noexcept { return data_ + size_; }
    const T &operator[](std::size_t index) const noexcept { return data_[index]; }

private:
    const T *data_ = nullptr;
    std::size_t size_ = 0;
};

using arguments = values<std::uint32_t>;

// Page-aligned bytes that one rank owns at a time. Sending it leaves it empty.
class shared_buffer {
public:
    void *data() const {
        origin_.check();
        return handle_ ? data_ : nullptr;
    }
    std::size_t size() const noexcept { return pshm_shared_buffer_len(handle_.get()); }

private:
    friend class endpoint;
    friend class message;
    explicit shared_buffer(pshm_shared_buffer *raw)
        : handle_(raw), data_(detail::result<void *>(pshm_shared_buffer_data, raw)) {}

    detail::handle<pshm_shared_buffer, pshm_shared_buffer_free> handle_;
    void *data_;
    detail::origin origin_;
};

// A received plain message. It holds its place in the queue, and its rank in the job, until it is destroyed.
class message {
public:
    message(message &&other) noexcept : raw_(std::exchange(other.raw_, {})) {}
    message &operator=(message other) noexcept {
        std::swap(raw_, other.raw_);
        return *this;
    }
    ~message() { pshm_message_release(&raw_); }

    int source() const noexcept { return raw_.source; }
    bytes payload() const noexcept { return {raw_.payload, raw_.len}; }

    // If the message is a shared buffer, takes that and leaves the message empty.
    std::optional<shared_buffer> take_buffer() {
        auto *buffer = detail::result<pshm_shared_buffer *>(pshm_message_take_buffer, &raw_);
        return buffer ? std::optional(shared_buffer(buffer)) : std::nullopt;
    }

private:
    friend class endpoint;
    message() noexcept = default;

    pshm_message raw_{};
};

// A request or a reply, valid until its handler returns.
class active_message {
public:
    explicit active_message(const pshm_active_message *raw) noexcept : raw_(raw) {}

    int source() const noexcept { return raw_->source; }
    arguments args() const noexcept { return {raw_->args, raw_->arg_count}; }
    bytes payload() const noexcept { return {raw_->payload, raw_->len}; }
    // Where in this rank's window a Long message's payload has landed.
    std::optional<std::size_t> offset() const noexcept {
        return raw_->is_long ? std::optional(raw_->offset) : std::nullopt;
    }

protected:
    const pshm_active_message *raw_;
};

// An active message that can be answered, once.
class request : public active_message {
public:
    using active_message::active_message;

    void reply(int id, arguments args = {}, bytes payload = {}) const {
        detail::check(pshm_reply(raw_, id, args.data(), args.size(), payload.data(), payload.size()));
    }
    void reply_long(int id, arguments args, bytes payload, std::size_t offset) const {
        detail::check(pshm_reply_long(raw_, id, args.data(), args.size(), payload.data(), payload.size(), offset));
    }
};

}  // namespace pshm

#endif
