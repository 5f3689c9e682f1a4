// A standard allocator whose memory is a store's.
#ifndef PSHM_INTERPROCESS_ALLOCATOR_HPP
#define PSHM_INTERPROCESS_ALLOCATOR_HPP

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "common.hpp"
#include "offset_ptr.hpp"

namespace pshm::interprocess {

class segment_manager;
template <class T, class Manager = segment_manager>
class allocator;

namespace impl {

// libstdc++'s linked containers take any allocator, and then keep plain pointers to their nodes.
constexpr bool is_node_with_plain_links(std::string_view name) {
    for (std::string_view node : {"std::__detail::_Hash_node", "std::_Fwd_list_node<", "std::_List_node<",
                                  "std::_Rb_tree_node<", "std::_Sp_counted_"}) {
        if (name.substr(0, node.size()) == node) return true;
    }
    return false;
}

// A product that overflows is more than any store has.
template <class T>
constexpr std::size_t bytes_for(std::size_t count, std::size_t extra = 0) {
    return count > (SIZE_MAX - extra) / sizeof(T) ? SIZE_MAX : count * sizeof(T) + extra;
}

// A type that names an allocator gets the store's, unless it is given one. It goes first or last, by the standard's
// rules.
template <class T, class... Arguments>
struct allocator_use {
    using any = allocator<void>;
    using lacks = std::bool_constant<std::uses_allocator_v<std::remove_cv_t<T>, any> &&
                                     !(std::is_convertible_v<Arguments, any> || ...)>;
    static constexpr bool is_first =
        std::conjunction_v<lacks, std::is_constructible<T, std::allocator_arg_t, any, Arguments...>>;
    static constexpr bool is_last = std::conjunction_v<lacks, std::is_constructible<T, Arguments..., any>>;
    static constexpr bool is_needed = is_first || is_last;

    // All of the constructor's arguments.
    template <class Manager>
    static auto complete([[maybe_unused]] Manager *manager, Arguments &&...given) {
        if constexpr (is_first) {
            return std::tuple<std::allocator_arg_t, any, Arguments &&...>(
                std::allocator_arg_t(std::allocator_arg), any(manager), std::forward<Arguments>(given)...);
        } else if constexpr (is_last) {
            return std::tuple<Arguments &&..., any>(std::forward<Arguments>(given)..., any(manager));
        } else {
            return std::forward_as_tuple(std::forward<Arguments>(given)...);
        }
    }
};

template <class T, class... Arguments>
void place_value(void *address, [[maybe_unused]] segment_manager *manager, Arguments &&...arguments) {
    using use = allocator_use<T, Arguments...>;
    if constexpr (use::is_needed) {
        ::new (address) T(std::make_from_tuple<T>(use::complete(manager, std::forward<Arguments>(arguments)...)));
    } else if constexpr (std::is_constructible_v<T, Arguments...>) {
        ::new (address) T(std::forward<Arguments>(arguments)...);
    } else {
        ::new (address) T{std::forward<Arguments>(arguments)...};
    }
}

}  // namespace impl

// It may itself lie in the store. It works for as long as the store is open, in a forked child too.
template <class T, class Manager>
class allocator {
public:
    using value_type = T;
    using pointer = offset_ptr<T>;
    using const_pointer = offset_ptr<const T>;
    using void_pointer = offset_ptr<void>;
    using size_type = std::size_t;
    using difference_type = std::ptrdiff_t;
    using segment_manager = Manager;
    template <class U>
    struct rebind {
        using other = allocator<U, Manager>;
    };

    allocator(Manager *manager) noexcept : manager_(manager) {}
    template <class U>
    allocator(const allocator<U, Manager> &other) noexcept : manager_(other.get_segment_manager()) {}

    // Throws bad_alloc if the store is full.
    pointer allocate(size_type count) const {
        static_assert(!impl::any_is_local<T>::value, "this type holds an address of one process");
        static_assert(!impl::is_node_with_plain_links(type_name<T>),
                      "this container keeps addresses of one process; use Boost.Container's or Boost.Unordered's");
        void *bytes;
        impl::check_room(
            pshm_allocate_near(manager_.get(), impl::bytes_for<T>(count), alignof(T), PSHM_FOREVER, &bytes));
        return static_cast<T *>(bytes);
    }

    // Destructors call it, so it cannot throw. A pointer that it refuses is left alone; see pshm_last_error().
    void deallocate(const pointer &values, size_type) const noexcept {
        pshm_deallocate_near(manager_.get(), const_cast<std::remove_cv_t<T> *>(values.get()), PSHM_FOREVER);
    }

    // These hand the allocator on to a container's elements.
    template <class U, class... Arguments, std::enable_if_t<impl::allocator_use<U, Arguments...>::is_needed, int> = 0>
    void construct(U *address, Arguments &&...arguments) const {
        impl::place_value<U>(const_cast<std::remove_cv_t<U> *>(address), manager_.get(),
                             std::forward<Arguments>(arguments)...);
    }
    template <class Key, class Value, class A, class B, class First = impl::allocator_use<Key, A>,
              class Second = impl::allocator_use<Value, B>,
              std::enable_if_t<First::is_needed || Second::is_needed, int> = 0>
    void construct(std::pair<Key, Value> *address, A &&key, B &&value) const {
        ::new (static_cast<void *>(address))
            std::pair<Key, Value>(std::piecewise_construct, First::complete(manager_.get(), std::forward<A>(key)),
                                  Second::complete(manager_.get(), std::forward<B>(value)));
    }

    Manager *get_segment_manager() const noexcept { return manager_.get(); }

    template <class U>
    bool operator==(const allocator<U, Manager> &other) const noexcept {
        return get_segment_manager() == other.get_segment_manager();
    }
    template <class U>
    bool operator!=(const allocator<U, Manager> &other) const noexcept {
        return !(*this == other);
    }

private:
    offset_ptr<Manager> manager_;
};

}  // namespace pshm::interprocess

#endif
