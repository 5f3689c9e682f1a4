// The calls on a store that need only an address in it.
#ifndef PSHM_INTERPROCESS_SEGMENT_MANAGER_HPP
#define PSHM_INTERPROCESS_SEGMENT_MANAGER_HPP

#include <cstddef>
#include <new>
#include <utility>
#include <vector>

#include "allocator.hpp"
#include "common.hpp"
#include "construction.hpp"
#include "offset_ptr.hpp"

namespace pshm::interprocess {

// Lets a smart pointer, such as std::unique_ptr, own constructed values. Both may lie in the store.
template <class T, class Manager = segment_manager>
class deleter {
public:
    using pointer = offset_ptr<T>;

    deleter(Manager *manager) noexcept : manager_(manager) {}

    // Destructors call it, so it cannot throw. A pointer that it refuses is left alone; see pshm_last_error().
    void operator()(const pointer &values) const noexcept {
        try {
            manager_->destroy_ptr(values.get());
        } catch (const error &) {
        }
    }

private:
    offset_ptr<Manager> manager_;
};

namespace impl {

// Given `segment_manager *get_segment_manager()`. They work in a forked child too.
template <class Segment>
class segment_calls {
public:
    using size_type = std::size_t;
    using difference_type = std::ptrdiff_t;
    using void_pointer = offset_ptr<void>;
    template <class T>
    struct allocator {
        using type = interprocess::allocator<T>;
    };
    template <class T>
    struct deleter {
        using type = interprocess::deleter<T>;
    };

    template <class T>
    interprocess::allocator<T> get_allocator() const noexcept {
        return manager();
    }
    template <class T>
    interprocess::deleter<T> get_deleter() const noexcept {
        return manager();
    }

    // Bytes that are not zeroed, and stay until any process deallocates them.
    void *allocate(size_type size) const { return allocate_aligned(size, alignof(std::max_align_t)); }
    void *allocate(size_type size, std::nothrow_t) const noexcept {
        return allocate_aligned(size, alignof(std::max_align_t), std::nothrow);
    }
    void *allocate_aligned(size_type size, size_type alignment) const {
        void *bytes;
        check_room(pshm_allocate_near(manager(), size, alignment, PSHM_FOREVER, &bytes));
        return bytes;
    }
    void *allocate_aligned(size_type size, size_type alignment, std::nothrow_t) const noexcept {
        void *bytes;
        return pshm_allocate_near(manager(), size, alignment, PSHM_FOREVER, &bytes) == PSHM_OK ? bytes : nullptr;
    }
    // Throws PSHM_ERR_MISUSE for a pointer that is no live allocation of this store.
    void deallocate(void *bytes) const { check(pshm_deallocate_near(manager(), bytes, PSHM_FOREVER)); }

    // As in `construct<T>("name")(arguments)` and `construct<T>("name")[count](arguments)`. With std::nothrow, a full
    // store or a name that is taken gives null.
    template <class T, class... NoThrow>
    constructor<T, false> construct(instance_name<T> name, NoThrow... no_throw) const {
        return {manager(), std::move(name), PSHM_CREATE, throws(no_throw...)};
    }
    template <class T, class... NoThrow>
    constructor<T, false> find_or_construct(instance_name<T> name, NoThrow... no_throw) const {
        return {manager(), std::move(name), PSHM_OPEN_OR_CREATE, throws(no_throw...)};
    }
    template <class T, class... NoThrow>
    constructor<T, true> construct_it(instance_name<T> name, NoThrow... no_throw) const {
        return {manager(), std::move(name), PSHM_CREATE, throws(no_throw...)};
    }
    template <class T, class... NoThrow>
    constructor<T, true> find_or_construct_it(instance_name<T> name, NoThrow... no_throw) const {
        return {manager(), std::move(name), PSHM_OPEN_OR_CREATE, throws(no_throw...)};
    }

    // The values and their number, or null and 0. Another type under that name throws PSHM_ERR_WRONG_TYPE.
    template <class T>
    std::pair<T *, size_type> find(const instance_name<T> &name) const {
        return values_of<T>(open_named(name));
    }

    // Runs the destructors and frees the memory. False if nothing has the name.
    template <class T>
    bool destroy(const instance_name<T> &name) const {
        return destroy_named<T>(open_named(name));
    }

    // The same for values with a name or without. Any other pointer but null throws PSHM_ERR_MISUSE.
    template <class T>
    void destroy_ptr(const T *values) const {
        if (!values) return;
        const store in = get_store();
        void *start;
        size_type len;
        check(pshm_store_mapping(in.get(), &start, &len));
        if (destroy_anonymous(start, len, values)) return;
        const type_of<T, false> type;
        destroy_named<T>(
            memory_handle(result<pshm_memory *>(pshm_memory_at, in.get(), values, type.get(), PSHM_FOREVER)));
    }

    size_type get_size() const { return get_store().size(); }
    size_type get_free_memory() const {
        return result<size_type>(pshm_store_free_bytes, get_store().get(), PSHM_FOREVER);
    }
    // The named objects of all kinds, in the order of their names.
    std::vector<listing> list() const { return get_store().list(); }
    size_type get_num_named_objects() const { return static_cast<const Segment *>(this)->list().size(); }

    // For the rest of pshm.hpp, such as queues and GPU partitions.
    store get_store() const { return store_around(manager()); }

private:
    segment_manager *manager() const noexcept { return static_cast<const Segment *>(this)->get_segment_manager(); }

    static constexpr bool throws() noexcept { return true; }
    static constexpr bool throws(std::nothrow_t) noexcept { return false; }

    template <class T>
    memory_handle open_named(const instance_name<T> &name) const {
        return memory_handle(result<pshm_memory *>(pshm_memory_find, get_store().get(), name.text.c_str(),
                                                   type_of<T, false>().get(), PSHM_FOREVER));
    }
};

}  // namespace impl

// Stands for a store inside it: its address is that of the store's first byte, so an offset_ptr can lead to it.
class segment_manager : public impl::segment_calls<segment_manager> {
public:
    segment_manager(const segment_manager &) = delete;
    segment_manager &operator=(const segment_manager &) = delete;

    segment_manager *get_segment_manager() const noexcept { return const_cast<segment_manager *>(this); }
};

}  // namespace pshm::interprocess

#endif
