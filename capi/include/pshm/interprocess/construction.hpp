// Constructing and destroying values in a store, with a name or without.
#ifndef PSHM_INTERPROCESS_CONSTRUCTION_HPP
#define PSHM_INTERPROCESS_CONSTRUCTION_HPP

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "allocator.hpp"
#include "common.hpp"

namespace pshm::interprocess {

// In place of a name: the one instance of its type, and one that has no name.
inline constexpr struct unique_instance_t {
} unique_instance{};
inline constexpr struct anonymous_instance_t {
} anonymous_instance{};

namespace impl {

template <class T>
struct instance_name {
    instance_name(const std::string &name) : text(name) {
        if (name.find('\0') != name.npos) throw error(PSHM_ERR_SETTING, "an object's name may not contain NUL");
    }
    instance_name(const char *name) : text(name ? name : "") {}
    instance_name(unique_instance_t) : text(fitted("unique " + std::string(type_name<std::remove_cv_t<T>>))) {}
    instance_name(anonymous_instance_t) : is_anonymous(true) {}

    std::string text;
    bool is_anonymous = false;
};

inline store store_around(const void *address) { return store(result<pshm_store *>(pshm_store_around, address)); }

template <class T>
std::pair<T *, std::size_t> values_of(const memory_handle &values) {
    void *data = nullptr;
    std::size_t count = 0;
    if (values) check(pshm_memory_data(values.get(), &data, &count));
    return {static_cast<T *>(data), count};
}

// The name goes first. So only one process runs the destructors, and nobody finds what it leaves if it dies in them.
template <class T>
bool destroy_named(const memory_handle &values) {
    if (!values || !result<bool>(pshm_memory_destroy, values.get(), PSHM_FOREVER)) return false;
    std::apply(destroy_values<T>, values_of<T>(values));
    return true;
}

// What lies just before values that have no name.
template <class T>
struct anonymous_head {
    static constexpr std::size_t room = std::max<std::size_t>(16, alignof(T));

    static anonymous_head *of(const T *values) {
        return reinterpret_cast<anonymous_head *>(reinterpret_cast<std::uintptr_t>(values) - sizeof(anonymous_head));
    }
    // It tells the head from any other bytes.
    std::uint64_t right_mark(const void *start) const {
        const auto offset = reinterpret_cast<std::uintptr_t>(this) - reinterpret_cast<std::uintptr_t>(start);
        return 0x6e6f6e61'9d3c57e1 ^ offset ^ std::uint64_t{sizeof(T)} << 40;
    }

    std::size_t count;
    std::uint64_t mark;
};

template <class T, class Place>
T *construct_anonymous(void *start, std::size_t count, Place place) {
    using head = anonymous_head<T>;
    void *bytes;
    check_room(pshm_allocate_near(start, bytes_for<T>(count, head::room), alignof(T), PSHM_FOREVER, &bytes));
    T *values = reinterpret_cast<T *>(static_cast<char *>(bytes) + head::room);
    std::size_t built = 0;
    try {
        for (; built < count; built++) place(const_cast<std::remove_cv_t<T> *>(values + built), built);
    } catch (...) {
        destroy_values(values, built);
        pshm_deallocate_near(start, bytes, PSHM_FOREVER);
        throw;
    }
    *head::of(values) = {count, head::of(values)->right_mark(start)};
    return values;
}

// False if they are not anonymous values of the store whose mapping this is.
template <class T>
bool destroy_anonymous(void *start, std::size_t len, const T *values) {
    using head = anonymous_head<T>;
    const auto offset = reinterpret_cast<std::uintptr_t>(values) - reinterpret_cast<std::uintptr_t>(start);
    if (offset < head::room || offset > len || offset % head::room) return false;
    head *own = head::of(values);
    std::uint64_t mark = own->right_mark(start);
    if (!__atomic_compare_exchange_n(&own->mark, &mark, 0, false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED)) return false;
    destroy_values(values, own->count);
    check(pshm_deallocate_near(start, static_cast<char *>(start) + offset - head::room, PSHM_FOREVER));
    return true;
}

// What `construct<T>(name)` gives: call it with the constructor's arguments, or with `[count]` first for an array.
// With `Iterates`, the arguments are iterators, which give those of each value in turn.
template <class T, bool Iterates, bool IsArray = false>
struct [[nodiscard]] constructor {
    static_assert(!any_is_local<T>::value, "this type holds an address of one process");

    constructor<T, Iterates, true> operator[](std::size_t values) const { return {manager, name, how, throws, values}; }

    template <class... Arguments>
    T *operator()(Arguments &&...arguments) const {
        if constexpr (Iterates) {
            return build([this, arguments...](void *at, std::size_t) mutable {
                place_value<T>(at, manager, *arguments...);
                (static_cast<void>(++arguments), ...);
            });
        } else if constexpr (IsArray) {
            return build([&](void *at, std::size_t) { place_value<T>(at, manager, arguments...); });
        } else {
            return build(
                [&](void *at, std::size_t) { place_value<T>(at, manager, std::forward<Arguments>(arguments)...); });
        }
    }

    template <class Place>
    T *build(Place place) const {
        try {
            return name.is_anonymous ? construct_anonymous<T>(manager, count, place)
                                     : build_named(placer<Place>{place});
        } catch (const bad_alloc &) {
            if (throws) throw;
        } catch (const error &failure) {
            if (throws || failure.code() != PSHM_ERR_EXISTS) throw;
        }
        return nullptr;
    }

    template <class Placer>
    T *build_named(Placer place) const {
        const store in = store_around(manager);
        auto open = [&](auto type, auto initializer, auto context, auto out) {
            const char *text = name.text.c_str();
            const int code =
                IsArray ? pshm_array_open(in.get(), how, text, type, count, initializer, context, PSHM_FOREVER, out)
                        : pshm_object_open(in.get(), how, text, type, initializer, context, PSHM_FOREVER, out);
            if (code == PSHM_ERR_NO_MEMORY) fail(code);
            return code;
        };
        return values_of<T>(memory_handle(open_with<T, pshm_memory>(open, place))).first;
    }

    segment_manager *manager;
    instance_name<T> name;
    int how;
    bool throws;
    std::size_t count = 1;
};

}  // namespace impl
}  // namespace pshm::interprocess

#endif
