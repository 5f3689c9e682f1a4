// Stores, and their objects, arrays, blocks and queues. The manual is docs/languages/c-stores.md.
#ifndef PSHM_STORE_HPP
#define PSHM_STORE_HPP

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "base.hpp"
#include "stored.hpp"

namespace pshm {

// How to open a store or an object, and for how long that may wait.
struct opening {
    int how;
    timeout limit;

    constexpr opening within(timeout other) const noexcept { return {how, other}; }
};

// An opening that creates nothing, and so needs no size.
struct finding : opening {
    constexpr finding within(timeout other) const noexcept { return {{how, other}}; }
};

inline constexpr opening create_only{PSHM_CREATE, forever};
inline constexpr opening open_or_create{PSHM_OPEN_OR_CREATE, forever};
inline constexpr finding open_only{{PSHM_OPEN, forever}};
inline constexpr finding open_when_created{{PSHM_WAIT_FOR, forever}};

// A store's group and lifetime.
class store_options {
public:
    store_options() : raw_(detail::result<pshm_store_options *>(pshm_store_options_new)) {}

    // `setting` is one of PSHM_STORE_*.
    store_options &set(int setting, std::int64_t value) {
        detail::check(pshm_store_options_set(get(), setting, value));
        return *this;
    }

    pshm_store_options *get() const noexcept { return raw_.get(); }

private:
    detail::handle<pshm_store_options, pshm_store_options_free> raw_;
};

// A named object. The fields are those of pshm_listing.
struct listing {
    std::string name;
    int kind;
    std::string type_name;
    std::size_t len;
    std::size_t bytes;
};

namespace detail {

// What `list(visit, context)` shows.
template <class List>
std::vector<listing> collect(List list) {
    std::vector<listing> all;
    with_callback<const pshm_listing *>(
        [&](const pshm_listing *it) { all.push_back({it->name, it->kind, it->type_name, it->len, it->bytes}); }, list);
    return all;
}

}  // namespace detail

// An open store. It stays open for as long as anything that was opened in it.
class store {
public:
    store(opening way, const std::string &name, std::size_t size, const store_options &options = {})
        : raw_(detail::result<pshm_store *>(pshm_store_open, way.how, name.c_str(), size, options.get(),
                                            way.limit.count())) {}
    store(finding way, const std::string &name, const store_options &options = {}) : store(way, name, 0, options) {}
    // Takes over a handle.
    explicit store(pshm_store *raw) noexcept : raw_(raw) {}

    // Removes a store's name, and says whether it existed.
    static bool remove(const std::string &name, const store_options &options = {}) {
        return detail::result<bool>(pshm_store_remove, name.c_str(), options.get());
    }

    // Raises a store's size to at least `size`. It throws PSHM_ERR_IN_USE if anybody has the store open.
    static void grow(const std::string &name, std::size_t size, const store_options &options = {}) {
        detail::check(pshm_store_grow(name.c_str(), size, options.get()));
    }

    std::size_t size() const noexcept { return pshm_store_size(get()); }
    std::size_t available(timeout limit = forever) const {
        return detail::result<std::size_t>(pshm_store_available, get(), limit.count());
    }

    // An object such as pshm::array<float>, if it has been created.
    template <class Object>
    std::optional<Object> find(const std::string &name, timeout limit = forever) const {
        try {
            return Object(open_only.within(limit), *this, name);
        } catch (const error &failure) {
            if (failure.code() != PSHM_ERR_NOT_FOUND) throw;
            return std::nullopt;
        }
    }

    std::vector<listing> list(timeout limit = forever) const {
        return detail::collect(
            [&](auto visit, void *context) { return pshm_store_list(get(), visit, context, limit.count()); });
    }

    // Removes an object's name, and says whether it existed. It runs no destructor.
    bool destroy(const std::string &name, timeout limit = forever) const {
        return detail::result<bool>(pshm_store_destroy, get(), name.c_str(), limit.count());
    }
    void destroy(pshm_block_id id, timeout limit = forever) const {
        detail::check(pshm_block_destroy(get(), id, limit.count()));
    }

    // Every block that has not been destroyed.
    std::vector<pshm_block_id> blocks(timeout limit = forever) const {
        for (std::vector<pshm_block_id> ids;;) {
            const std::size_t room = ids.size();
            ids.resize(detail::result<std::size_t>(pshm_block_list, get(), ids.data(), room, limit.count()));
            if (ids.size() <= room) return ids;
        }
    }

    pshm_store *get() const noexcept { return raw_.get(); }

private:
    detail::handle<pshm_store, pshm_store_free> raw_;
};

namespace detail {

// Values that any process may write to at any time. In a forked child, reaching for them throws PSHM_ERR_FORKED.
template <class T>
class memory {
public:
    T *data() const {
        origin_.check();
        return raw_ ? static_cast<T *>(data_) : nullptr;
    }
    std::size_t size() const noexcept { return raw_ ? size_ : 0; }
    T *begin() const { return data(); }
    T *end() const { return data() + size(); }
    T &operator[](std::size_t index) const { return data()[index]; }

protected:
    memory() = default;
    void adopt(pshm_memory *raw) {
        raw_.reset(raw);
        check(pshm_memory_data(raw, &data_, &size_));
    }

private:
    handle<pshm_memory, pshm_memory_free> raw_;
    void *data_ = nullptr;
    std::size_t size_ = 0;
    origin origin_;
};

}  // namespace detail

// A named value without a lock. If it is new, it is constructed from the arguments.
template <class T>
class object : detail::memory<T> {
public:
    template <class... Arguments>
    object(opening way, const store &in, const std::string &name, Arguments &&...arguments) {
        auto open = [&](auto type, auto initializer, auto context, auto out) {
            return pshm_object_open(in.get(), way.how, name.c_str(), type, initializer, context, way.limit.count(),
                                    out);
        };
        this->adopt(detail::open_with<T, pshm_memory>(open, arguments...));
    }
    object(finding way, const store &in, const std::string &name) : object(way, in, name, detail::no_value()) {}

    T &operator*() const { return *this->data(); }
    T *operator->() const { return this->data(); }
};

// Named values without a lock. New ones are constructed from the arguments, or from a function of their index.
template <class T>
class array : public detail::memory<T> {
public:
    template <class... Arguments>
    array(opening way, const store &in, const std::string &name, std::size_t len, Arguments &&...arguments) {
        auto open = [&](auto type, auto initializer, auto context, auto out) {
            return pshm_array_open(in.get(), way.how, name.c_str(), type, len, initializer, context,
                                   way.limit.count(), out);
        };
        this->adopt(detail::open_with<T, pshm_memory>(open, arguments...));
    }
    array(finding way, const store &in, const std::string &name) : array(way, in, name, 0, detail::no_value()) {}
};

// Unnamed bytes, which stay until store::destroy.
class block : public detail::memory<std::byte> {
public:
    // Allocates zeroed bytes.
    block(const store &in, std::size_t size, std::size_t alignment = 64, timeout limit = forever) {
        adopt(detail::result<pshm_memory *>(pshm_block_allocate, in.get(), size, alignment, limit.count(), &id_));
    }
    block(const store &in, pshm_block_id id, timeout limit = forever) : id_(id) {
        adopt(detail::result<pshm_memory *>(pshm_block_open, in.get(), id, limit.count()));
    }

    // To be stored, or sent to another process.
    pshm_block_id id() const noexcept { return id_; }

private:
    pshm_block_id id_;
};

// Values in order, for any number of senders and receivers.
template <class T>
class queue {
public:
    queue(opening way, const store &in, const std::string &name, std::size_t capacity)
        : raw_(detail::result<pshm_queue *>(pshm_queue_open, in.get(), way.how, name.c_str(),
                                            detail::type_of<T>().get(), capacity, way.limit.count())) {}
    queue(finding way, const store &in, const std::string &name) : queue(way, in, name, 0) {}

    void send(const T &value) const { try_send(value, forever); }
    // False if there was no room in time.
    bool try_send(const T &value, timeout limit = now) const {
        return detail::in_time(pshm_queue_send(get(), &value, sizeof value, limit.count()));
    }

    T recv() const { return *try_recv(forever); }
    std::optional<T> try_recv(timeout limit = now) const {
        alignas(T) unsigned char bytes[sizeof(T)];
        if (!detail::in_time(pshm_queue_recv(get(), bytes, sizeof bytes, limit.count()))) return std::nullopt;
        return *std::launder(reinterpret_cast<T *>(bytes));
    }

    std::size_t size() const noexcept { return pshm_queue_len(get()); }
    std::size_t capacity() const noexcept { return pshm_queue_capacity(get()); }

    pshm_queue *get() const noexcept { return raw_.get(); }

private:
    detail::handle<pshm_queue, pshm_queue_free> raw_;
};

}  // namespace pshm

#endif
