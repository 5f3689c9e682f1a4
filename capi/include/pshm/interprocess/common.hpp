// What all of pshm::interprocess shares: ways of opening, errors and names.
#ifndef PSHM_INTERPROCESS_COMMON_HPP
#define PSHM_INTERPROCESS_COMMON_HPP

#include <new>
#include <string>

#include "../store.hpp"

namespace pshm::interprocess {

using pshm::create_only;
using pshm::open_only;
using pshm::open_or_create;
using pshm::open_when_created;

struct open_read_only_t {};
inline constexpr open_read_only_t open_read_only{};

// It catches both pshm::error and bad_alloc, and has their what() and code().
using interprocess_exception = pshm::detail::error_base;

// A store has no room for an allocation or an object.
class bad_alloc : public std::bad_alloc, public interprocess_exception {
public:
    explicit bad_alloc(const error &failure) noexcept : error_base(failure), cause_(failure) {}
    const char *what() const noexcept override { return cause_.what(); }

private:
    error cause_;
};

// It is not called `detail`, so that programs which use this namespace and pshm's may have one of their own.
namespace impl {

using namespace pshm::detail;

[[noreturn, gnu::cold]] inline void fail(int code) {
    if (code == PSHM_ERR_NO_MEMORY) throw bad_alloc(error(code));
    throw error(code);
}

// As check, for a call that takes memory from a store.
inline void check_room(int code) {
    if (code != PSHM_OK) fail(code);
}

// The store's name for shared memory, which POSIX lets start with a slash.
inline std::string store_name(const std::string &name, const char *prefix = "") {
    if (name.empty() || name == "/" || name.find('\0') != name.npos || name.find('/', 1) != name.npos) {
        throw error(PSHM_ERR_SETTING, "a name must have 1 or more bytes, with no NUL and no slash but at its start");
    }
    return prefix + name.substr(name[0] == '/');
}

// The store's name for a file.
inline std::string file_name(const std::string &path) {
    if (path.find('\0') != path.npos) throw error(PSHM_ERR_SETTING, "a path may not contain NUL");
    return path.find('/') == path.npos ? "./" + path : path;
}

// Programs remove names in destructors, so this throws nothing. pshm_last_error() gives the cause of a failure.
template <class Name>
bool remove_store(Name name, const store_options &options) noexcept {
    try {
        return store::remove(name(), options);
    } catch (const std::exception &) {
        return false;
    }
}

// The store of an object that has one to itself. It is the object that is created once, since a creator may die between
// the two.
inline store store_for_one(opening way, const std::string &name, std::size_t size, const store_options &options) {
    return store(way.how == PSHM_CREATE ? open_or_create.within(way.limit) : way, name, size, options);
}

using memory_handle = handle<pshm_memory, pshm_memory_free>;

}  // namespace impl
}  // namespace pshm::interprocess

#endif
