// An open store whose objects are reached by pointer.
#ifndef PSHM_INTERPROCESS_MANAGED_HPP
#define PSHM_INTERPROCESS_MANAGED_HPP

#include <sys/mman.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "common.hpp"
#include "segment_manager.hpp"

namespace pshm::interprocess {
namespace impl {

inline std::string memory_name(const std::string &name) { return store_name(name); }

// `Name` makes the store's name from the program's. Pointers from it last for as long as it does.
template <std::string (*Name)(const std::string &)>
class managed : public segment_calls<managed<Name>> {
    using calls = segment_calls<managed>;

public:
    using segment_manager = interprocess::segment_manager;
    // An offset in the store, which means the same in every process.
    using handle_t = std::ptrdiff_t;

    // It has no store.
    managed() noexcept = default;
    managed(opening way, const std::string &name, std::size_t size, const store_options &options = {})
        : managed(store(way, Name(name), size, options)) {}
    managed(finding way, const std::string &name, const store_options &options = {}) : managed(way, name, 0, options) {}
    // Only `find`, `list`, `get_size` and the handles work then. Locking throws, and writing raises SIGSEGV.
    managed(open_read_only_t, const std::string &name, const store_options &options = {})
        : reader_(result<pshm_read_only_store *>(pshm_read_only_store_open, Name(name).c_str(), options.get(),
                                                 PSHM_FOREVER)) {
        const void *start;
        check(pshm_read_only_store_mapping(reader_.get(), &start, &len_));
        start_ = const_cast<void *>(start);
    }
    // Shares an opening, which must be this process's own.
    explicit managed(const store &open) {
        check(pshm_store_mapping(open.get(), &start_, &len_));
        writer_.reset(result<pshm_store *>(pshm_store_around, start_));
    }

    managed(managed &&other) noexcept { swap(other); }
    managed &operator=(managed &&other) noexcept {
        managed(std::move(other)).swap(*this);
        return *this;
    }
    void swap(managed &other) noexcept {
        std::swap(writer_, other.writer_);
        std::swap(reader_, other.reader_);
        std::swap(start_, other.start_);
        std::swap(len_, other.len_);
    }

    static bool remove(const std::string &name, const store_options &options = {}) noexcept {
        return remove_store([&] { return Name(name); }, options);
    }

    // Adds to the size. It throws PSHM_ERR_IN_USE if anybody has the store open, and otherwise returns true.
    static bool grow(const std::string &name, std::size_t extra, const store_options &options = {}) {
        const std::size_t size = managed(open_read_only, name, options).get_size();
        store::grow(Name(name), bytes_for<char>(extra, size), options);
        return true;
    }

    segment_manager *get_segment_manager() const noexcept { return static_cast<segment_manager *>(start_); }

    // The size that was asked for. The store's own records take none of it.
    std::size_t get_size() const noexcept {
        return reader_ ? pshm_read_only_store_size(reader_.get()) : pshm_store_size(writer_.get());
    }

    template <class T>
    std::pair<T *, std::size_t> find(const instance_name<T> &name) const {
        if (!reader_) return calls::template find<T>(name);
        const void *data;
        std::size_t count;
        check(pshm_read_only_store_find(reader_.get(), name.text.c_str(), type_of<T, false>().get(), &data, &count));
        return {static_cast<T *>(const_cast<void *>(data)), count};
    }

    std::vector<listing> list() const {
        if (!reader_) return calls::list();
        return collect(
            [&](auto visit, void *context) { return pshm_read_only_store_list(reader_.get(), visit, context); });
    }

    bool belongs_to_segment(const void *address) const noexcept { return offset_of(address) < len_; }

    // Both throw PSHM_ERR_OUT_OF_RANGE for what lies outside the store.
    handle_t get_handle_from_address(const void *address) const {
        return static_cast<handle_t>(inside(offset_of(address)));
    }
    void *get_address_from_handle(handle_t offset) const {
        return static_cast<char *>(start_) + inside(static_cast<std::size_t>(offset));
    }

    // Waits until a store in a file has reached its disk.
    bool flush() const noexcept { return start_ && msync(start_, len_, MS_SYNC) == 0; }

private:
    std::size_t offset_of(const void *address) const noexcept {
        return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(start_);
    }

    std::size_t inside(std::size_t offset) const {
        if (offset > len_) throw error(PSHM_ERR_OUT_OF_RANGE, "the address or the handle lies outside this store");
        return offset;
    }

    handle<pshm_store, pshm_store_free> writer_;
    handle<pshm_read_only_store, pshm_read_only_store_free> reader_;
    void *start_ = nullptr;
    std::size_t len_ = 0;
};

}  // namespace impl

// A store in /dev/shm, and one at a path.
using managed_shared_memory = impl::managed<impl::memory_name>;
using managed_mapped_file = impl::managed<impl::file_name>;

}  // namespace pshm::interprocess

#endif
