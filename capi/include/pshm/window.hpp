// One-sided access.
#ifndef PSHM_WINDOW_HPP
#define PSHM_WINDOW_HPP

#include "messages.hpp"

namespace pshm {

// A rank's window or the common region, valid while its endpoint lives.
class window {
public:
    window(const pshm_endpoint *endpoint, int owner) : endpoint_(endpoint), owner_(owner) {
        detail::check(pshm_window_data(endpoint, owner, &data_, &size_));
    }

    // Its address in this process.
    void *data() const {
        origin_.check();
        return data_;
    }
    std::size_t size() const noexcept { return size_; }

    void put(std::size_t offset, bytes from) const {
        detail::check(pshm_put(endpoint_, owner_, offset, from.data(), from.size()));
    }
    void get(std::size_t offset, void *into, std::size_t len) const {
        detail::check(pshm_get(endpoint_, owner_, offset, into, len));
    }

    // `first` is the caller's first element, and `dimensions` say where the others lie.
    void put_strided(std::size_t offset, const void *first, std::size_t element_len,
                     values<pshm_dimension> dimensions) const {
        detail::check(
            pshm_put_strided(endpoint_, owner_, offset, first, element_len, dimensions.data(), dimensions.size()));
    }
    void get_strided(std::size_t offset, void *first, std::size_t element_len,
                     values<pshm_dimension> dimensions) const {
        detail::check(
            pshm_get_strided(endpoint_, owner_, offset, first, element_len, dimensions.data(), dimensions.size()));
    }

    // Each applies one of PSHM_ATOMIC_*, and returns the word's former value.
    std::uint32_t atomic32(std::size_t offset, int operation, std::uint32_t operand = 0) const {
        return detail::result<std::uint32_t>(pshm_atomic32, endpoint_, owner_, offset, operation, operand);
    }
    std::uint64_t atomic64(std::size_t offset, int operation, std::uint64_t operand = 0) const {
        return detail::result<std::uint64_t>(pshm_atomic64, endpoint_, owner_, offset, operation, operand);
    }

    // Each returns what it found.
    float atomic_add_f32(std::size_t offset, float operand) const {
        return detail::result<float>(pshm_atomic_add_f32, endpoint_, owner_, offset, operand);
    }
    double atomic_add_f64(std::size_t offset, double operand) const {
        return detail::result<double>(pshm_atomic_add_f64, endpoint_, owner_, offset, operand);
    }
    std::uint32_t compare_exchange32(std::size_t offset, std::uint32_t expected, std::uint32_t desired) const {
        return detail::result<std::uint32_t>(pshm_compare_exchange32, endpoint_, owner_, offset, expected, desired);
    }
    std::uint64_t compare_exchange64(std::size_t offset, std::uint64_t expected, std::uint64_t desired) const {
        return detail::result<std::uint64_t>(pshm_compare_exchange64, endpoint_, owner_, offset, expected, desired);
    }

    // Makes its owner's waits test their conditions.
    void wake() const { detail::check(pshm_window_wake(endpoint_, owner_)); }

private:
    const pshm_endpoint *endpoint_;
    int owner_;
    void *data_ = nullptr;
    std::size_t size_ = 0;
    detail::origin origin_;
};

}  // namespace pshm

#endif
