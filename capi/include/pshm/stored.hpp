// How a C++ type is named and constructed in a store.
#ifndef PSHM_STORED_HPP
#define PSHM_STORED_HPP

#include <array>
#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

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

// Whether a type is known to hold an address of this process. Nothing can look into a struct of the program's.
template <class T, class = void>
struct is_local : std::bool_constant<std::is_pointer_v<T> || std::is_reference_v<T> || std::is_polymorphic_v<T> ||
                                     std::is_member_function_pointer_v<T>> {};
template <class... Ts>
using any_is_local = std::disjunction<is_local<std::remove_cv_t<std::remove_all_extents_t<Ts>>>...>;
template <class T>
struct is_local<T, std::void_t<typename T::allocator_type::value_type>>
    : std::disjunction<std::is_pointer<typename std::allocator_traits<typename T::allocator_type>::pointer>,
                       std::is_same<std::vector<bool, typename T::allocator_type>, T>> {};
template <class... Ts>
struct is_local<std::variant<Ts...>> : any_is_local<Ts...> {};
template <class First, class Second>
struct is_local<std::pair<First, Second>> : any_is_local<First, Second> {};
template <class... Ts>
struct is_local<std::tuple<Ts...>> : any_is_local<Ts...> {};
template <class T, std::size_t N>
struct is_local<std::array<T, N>> : any_is_local<T> {};
template <class T>
struct is_local<std::optional<T>> : any_is_local<T> {};
template <class T>
struct is_local<std::atomic<T>> : any_is_local<T> {};
template <class T, class Deleter>
struct is_local<std::unique_ptr<T, Deleter>> : any_is_local<typename std::unique_ptr<T, Deleter>::pointer> {};
template <class T>
struct is_local<std::shared_ptr<T>> : std::true_type {};
template <class Signature>
struct is_local<std::function<Signature>> : std::true_type {};
template <class Character>
struct is_local<std::basic_string_view<Character>> : std::true_type {};

// A container's name can be far too long for a store. Its start and a hash of all of it stand for it then.
inline std::string fitted(std::string_view name) {
    constexpr std::size_t longest = 255, kept = 220;
    if (name.size() <= longest) return std::string(name);
    std::uint64_t hash = 0xcbf29ce484222325;
    for (char byte : name) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
    std::size_t end = kept;
    // This keeps a character of UTF-8 whole.
    while ((name[end] & 0xc0) == 0x80) end--;
    return std::string(name.substr(0, end)) + "...#" + std::to_string(hash);
}

// `IsCopied` if values pass as bytes, and false if they are constructed in place and stay there.
template <class T, bool IsCopied = true>
class type_of {
public:
    type_of() : name_(fitted(type_name<std::remove_cv_t<T>>)), raw_{name_.c_str(), 0, 1, {}} {
        if constexpr (!std::is_void_v<T>) {
            constexpr bool is_plain = std::is_trivially_copyable_v<T>;
            static_assert(is_plain || !IsCopied ||
                              (std::is_trivially_copy_constructible_v<T> && std::is_trivially_destructible_v<T>),
                          "only a type that can be copied as bytes can be sent");
            static_assert(is_plain || !any_is_local<T>::value, "this type holds an address of one process");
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

// The argument of those who construct values themselves, by `place(address, index)`.
template <class Place>
struct placer {
    Place place;
};

template <class T, class Place>
void construct(void *address, std::size_t index, placer<Place> &given) {
    given.place(address, index);
}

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

// Runs their destructors, the last one's first.
template <class T>
void destroy_values([[maybe_unused]] T *values, [[maybe_unused]] std::size_t count) {
    if constexpr (std::is_array_v<T>) {
        while (count--) destroy_values(&values[count][0], std::extent_v<T>);
    } else if constexpr (!std::is_trivially_destructible_v<T>) {
        while (count--) values[count].~T();
    }
}

// Returns the handle that `open(type, initializer, context, &handle)` makes.
template <class T, class Handle, class Open, class... Arguments>
Handle *open_with(Open open, Arguments &...arguments) {
    Handle *handle = nullptr;
    char *first = nullptr;
    with_callback<void *, std::size_t>(
        [&](void *place, std::size_t index) {
            // The values lie evenly spaced.
            if (index == 0) first = static_cast<char *>(place);
            try {
                construct<T>(place, index, arguments...);
            } catch (...) {
                if constexpr (!std::is_void_v<T>) {
                    const std::size_t stride =
                        index ? static_cast<std::size_t>(static_cast<char *>(place) - first) / index : 0;
                    while (index--) destroy_values(reinterpret_cast<T *>(first + index * stride), 1);
                }
                throw;
            }
        },
        [&](pshm_initializer initializer, void *context) {
            return open(type_of<T, false>().get(), initializer, context, &handle);
        });
    return handle;
}

}  // namespace detail
}  // namespace pshm

#endif
