// How a C++ type is named and constructed in a store.
#ifndef PSHM_STORED_HPP
#define PSHM_STORED_HPP

#include <array>
#include <cstddef>
#include <exception>
#include <new>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "base.hpp"

namespace pshm {
namespace detail {

// GCC and Clang end it with "T = NAME]".
template <class T>
constexpr const char *signature() {
    return __PRETTY_FUNCTION__;
}

template <class T>
constexpr std::string_view default_name() {
    if constexpr (std::is_void_v<T>) {
        return "()";
    } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
        return sizeof(T) == 4 ? "f32" : "f64";
    } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
        constexpr const char *names[2][5] = {{"u8", "u16", "u32", "u64", "u128"}, {"i8", "i16", "i32", "i64", "i128"}};
        // Whether char has a sign depends on the machine.
        return names[std::is_signed_v<T> && !std::is_same_v<T, char>][__builtin_ctz(sizeof(T))];
    } else {
        std::string_view name = signature<T>();
        name.remove_prefix(name.find("T = ") + 4);
        name.remove_suffix(1);
        return name;
    }
}

}  // namespace detail

// The name that a type has in a store: Rust's for a number, its element's for an array, and otherwise the
// compiler's, such as "geometry::Point". Specialise it to agree with another language or compiler.
template <class T>
inline constexpr std::string_view type_name = detail::default_name<T>();
template <class T, std::size_t N>
inline constexpr std::string_view type_name<T[N]> = type_name<T>;
template <class T, std::size_t N>
inline constexpr std::string_view type_name<std::array<T, N>> = type_name<T>;
template <>
inline constexpr std::string_view type_name<pshm_block_id> = "pshm::BlockId";

namespace detail {

template <class T>
class type_of {
public:
    type_of() : name_(type_name<std::remove_cv_t<T>>), raw_{name_.c_str(), 0, 1, {}} {
        if constexpr (!std::is_void_v<T>) {
            static_assert(std::is_trivially_copyable_v<T>, "a store holds only trivially copyable types");
            static_assert(!std::is_pointer_v<T>, "a pointer means nothing in another process; store an index");
            raw_.size = sizeof(T);
            raw_.alignment = alignof(T);
        }
    }
    type_of(const type_of &) = delete;

    const pshm_type *get() const noexcept { return &raw_; }

private:
    std::string name_;
    pshm_type raw_;
};

// Gives `call` a C callback and its context, which run `body`. An exception ends the call, and is thrown from here.
template <class... Parameters, class Body, class Call>
void with_callback(Body body, Call call) {
    struct state {
        Body &body;
        std::exception_ptr thrown;
    } context{body, nullptr};
    auto callback = [](Parameters... parameters, void *raw) noexcept {
        auto &self = *static_cast<state *>(raw);
        try {
            self.body(parameters...);
        } catch (...) {
            self.thrown = std::current_exception();
        }
        return !self.thrown;
    };
    int code = call(+callback, &context);
    if (context.thrown) std::rethrow_exception(context.thrown);
    check(code);
}

// The argument of those who only find, and so need no constructor.
struct no_value {};

template <class T>
void construct(void *, std::size_t, no_value &) {}

// Constructs a value from the arguments, or from what a sole argument returns for its index.
template <class T, class... Arguments>
void construct([[maybe_unused]] void *place, [[maybe_unused]] std::size_t index, Arguments &...arguments) {
    if constexpr (std::is_void_v<T>) {
        static_assert(sizeof...(Arguments) == 0, "it has no value to construct");
    } else if constexpr (sizeof...(Arguments) == 1 && (std::is_invocable_v<Arguments &, std::size_t> && ...)) {
        ::new (place) T(arguments(index)...);
    } else if constexpr (std::is_constructible_v<T, Arguments &...>) {
        ::new (place) T(arguments...);
    } else {
        ::new (place) T{arguments...};
    }
}

// Returns the handle that `open(type, initializer, context, &handle)` makes.
template <class T, class Handle, class Open, class... Arguments>
Handle *open_with(Open open, Arguments &...arguments) {
    Handle *handle = nullptr;
    with_callback<void *, std::size_t>(
        [&](void *place, std::size_t index) { construct<T>(place, index, arguments...); },
        [&](pshm_initializer initializer, void *context) {
            return open(type_of<T>().get(), initializer, context, &handle);
        });
    return handle;
}

}  // namespace detail
}  // namespace pshm

#endif
