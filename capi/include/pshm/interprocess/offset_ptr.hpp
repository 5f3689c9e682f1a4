// A pointer that means the same in every process that maps both it and its target.
#ifndef PSHM_INTERPROCESS_OFFSET_PTR_HPP
#define PSHM_INTERPROCESS_OFFSET_PTR_HPP

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <iterator>
#include <memory>
#include <type_traits>

namespace pshm::interprocess {

// It keeps the distance from itself to its target, so it must not be copied as bytes. Zeros are a null pointer.
template <class T>
class offset_ptr {
    struct nothing {};
    template <class U>
    static constexpr bool converts = std::is_convertible_v<U *, T *>;

public:
    using element_type = T;
    using value_type = std::remove_cv_t<T>;
    using difference_type = std::ptrdiff_t;
    using pointer = T *;
    using reference = std::conditional_t<std::is_void_v<T>, nothing, T> &;
    using iterator_category = std::random_access_iterator_tag;
    template <class U>
    using rebind = offset_ptr<U>;

    offset_ptr() noexcept = default;
    offset_ptr(T *target) noexcept : distance_(distance_to(target)) {}
    offset_ptr(const offset_ptr &other) noexcept : offset_ptr(other.get()) {}
    template <class U, std::enable_if_t<converts<U>, int> = 0>
    offset_ptr(const offset_ptr<U> &other) noexcept : offset_ptr(other.get()) {}
    // What static_cast allows: from void, or from a base.
    template <class U, std::enable_if_t<!converts<U>, decltype(static_cast<T *>(std::declval<U *>()))> = nullptr>
    explicit offset_ptr(const offset_ptr<U> &other) noexcept : offset_ptr(static_cast<T *>(other.get())) {}

    offset_ptr &operator=(const offset_ptr &other) noexcept {
        distance_ = distance_to(other.get());
        return *this;
    }

    static offset_ptr pointer_to(reference target) noexcept { return std::addressof(target); }

    T *get() const noexcept { return distance_ ? target() : nullptr; }
    T *operator->() const noexcept { return get(); }
    reference operator*() const noexcept { return *get(); }
    reference operator[](difference_type index) const noexcept { return get()[index]; }
    explicit operator bool() const noexcept { return distance_ != 0; }

    offset_ptr &operator+=(difference_type count) noexcept { return *this = get() + count; }
    offset_ptr &operator-=(difference_type count) noexcept { return *this = get() - count; }
    offset_ptr &operator++() noexcept { return *this += 1; }
    offset_ptr &operator--() noexcept { return *this -= 1; }
    offset_ptr operator++(int) noexcept { return (++*this).get() - 1; }
    offset_ptr operator--(int) noexcept { return (--*this).get() + 1; }

    friend offset_ptr operator+(const offset_ptr &at, difference_type count) noexcept { return at.get() + count; }
    friend offset_ptr operator+(difference_type count, const offset_ptr &at) noexcept { return at.get() + count; }
    template <class Count, std::enable_if_t<std::is_convertible_v<Count, difference_type>, int> = 0>
    friend offset_ptr operator-(const offset_ptr &at, Count count) noexcept {
        return at.get() - count;
    }
    friend difference_type operator-(const offset_ptr &a, const offset_ptr &b) noexcept { return a.get() - b.get(); }

    friend bool operator==(const offset_ptr &a, const offset_ptr &b) noexcept { return a.get() == b.get(); }
    friend bool operator!=(const offset_ptr &a, const offset_ptr &b) noexcept { return a.get() != b.get(); }
    friend bool operator<(const offset_ptr &a, const offset_ptr &b) noexcept { return std::less<>()(a.get(), b.get()); }
    friend bool operator>(const offset_ptr &a, const offset_ptr &b) noexcept { return b < a; }
    friend bool operator<=(const offset_ptr &a, const offset_ptr &b) noexcept { return !(b < a); }
    friend bool operator>=(const offset_ptr &a, const offset_ptr &b) noexcept { return !(a < b); }

    template <class Character, class Traits>
    friend auto &operator<<(std::basic_ostream<Character, Traits> &out, const offset_ptr &at) {
        return out << static_cast<const void *>(at.get());
    }

private:
    // Nothing can start at this pointer's second byte, so counting from there leaves 0 for null.
    std::uintptr_t origin() const noexcept { return reinterpret_cast<std::uintptr_t>(this) + 1; }
    T *target() const noexcept { return reinterpret_cast<T *>(origin() + distance_); }
    std::uintptr_t distance_to(T *to) const noexcept {
        return to ? reinterpret_cast<std::uintptr_t>(to) - origin() : 0;
    }

    std::uintptr_t distance_ = 0;
};

template <class T, class U>
offset_ptr<T> static_pointer_cast(const offset_ptr<U> &from) noexcept {
    return static_cast<T *>(from.get());
}

template <class T, class U>
offset_ptr<T> const_pointer_cast(const offset_ptr<U> &from) noexcept {
    return const_cast<T *>(from.get());
}

template <class T, class U>
offset_ptr<T> reinterpret_pointer_cast(const offset_ptr<U> &from) noexcept {
    return reinterpret_cast<T *>(from.get());
}

}  // namespace pshm::interprocess

#endif
