// Named raw bytes. They are a store with one array of pages, so locks may lie in them too.
#ifndef PSHM_INTERPROCESS_REGION_HPP
#define PSHM_INTERPROCESS_REGION_HPP

#include <unistd.h>

#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <utility>

#include "common.hpp"
#include "managed.hpp"

namespace pshm::interprocess {

enum mode_t { read_only, read_write };
using offset_t = std::int64_t;

namespace impl {

struct alignas(4096) page {
    // A new store has zeros already.
    page() noexcept {}
    std::byte bytes[4096];
};

}  // namespace impl
}  // namespace pshm::interprocess

template <>
inline constexpr std::string_view pshm::type_name<pshm::interprocess::impl::page> = "pshm::Page";

namespace pshm::interprocess {

// A new one gets its name with its size, at `truncate`, so nobody finds it empty. The size cannot change after that.
class shared_memory_object {
public:
    shared_memory_object() = default;
    shared_memory_object(opening way, const std::string &name, mode_t mode, store_options options = {})
        : name_(name), mode_(mode), way_(way), options_(std::move(options)) {
        try {
            open(way.how == PSHM_WAIT_FOR ? open_when_created.within(way.limit) : open_only.within(way.limit));
        } catch (const error &failure) {
            if (failure.code() != PSHM_ERR_NOT_FOUND || way.how == PSHM_OPEN) throw;
        }
        if (segment_ && way.how == PSHM_CREATE) {
            throw error(PSHM_ERR_EXISTS, ('"' + name + "\" exists already; open it, or remove it first").c_str());
        }
    }

    static bool remove(const std::string &name, const store_options &options = {}) noexcept {
        return managed_shared_memory::remove(name, options);
    }

    void truncate(offset_t length) {
        const auto size = static_cast<std::size_t>(length);
        if (length < 0) throw error(PSHM_ERR_ARGUMENT, "a length cannot be negative");
        if (mode_ == read_only) throw error(PSHM_ERR_MISUSE, "it is open only for reading; open it with read_write");
        auto segment = segment_ ? segment_ : std::make_shared<managed_shared_memory>(way_, name_, size, options_);
        if (segment->get_size() != size) {
            throw error(PSHM_ERR_MISUSE, "shared memory keeps its first size; remove it, or choose another name");
        }
        bytes_ =
            segment->find_or_construct<impl::page>("bytes")[(size + sizeof(impl::page) - 1) / sizeof(impl::page)]();
        segment_ = std::move(segment);
    }

    bool get_size(offset_t &size) const noexcept {
        size = segment_ ? static_cast<offset_t>(segment_->get_size()) : 0;
        return true;
    }
    const char *get_name() const noexcept { return name_.c_str(); }
    mode_t get_mode() const noexcept { return mode_; }

private:
    friend class mapped_region;

    void open(finding way) {
        const bool waits = way.how == PSHM_WAIT_FOR;
        if (waits && mode_ == read_only) throw error(PSHM_ERR_ARGUMENT, "only one who may write can wait for a name");
        auto segment = mode_ == read_only ? std::make_shared<managed_shared_memory>(open_read_only, name_, options_)
                                          : std::make_shared<managed_shared_memory>(way, name_, options_);
        if (waits) array<impl::page>(way, segment->get_store(), "bytes");
        bytes_ = segment->find<impl::page>("bytes").first;
        if (!bytes_)
            throw error(PSHM_ERR_NOT_FOUND, ('"' + name_ + "\" has no raw bytes yet; create it first").c_str());
        segment_ = std::move(segment);
    }

    std::string name_;
    mode_t mode_ = read_only;
    opening way_ = open_only;
    store_options options_;
    std::shared_ptr<managed_shared_memory> segment_;
    void *bytes_ = nullptr;
};

// Those bytes, or a part of them. It may outlive the object. Only a read-only object makes it refuse writes.
class mapped_region {
public:
    mapped_region() noexcept = default;
    // A size of 0 means all from the offset on.
    mapped_region(const shared_memory_object &memory, mode_t mode, offset_t offset = 0, std::size_t size = 0)
        : segment_(memory.segment_), mode_(mode) {
        if (!segment_) throw error(PSHM_ERR_MISUSE, "the shared memory has no size yet; call truncate first");
        if (mode > memory.mode_) throw error(PSHM_ERR_MISUSE, "it is open only for reading; open it with read_write");
        const std::size_t whole = segment_->get_size(), skipped = static_cast<std::size_t>(offset);
        if (skipped > whole || size > whole - skipped) {
            throw error(PSHM_ERR_OUT_OF_RANGE,
                        "the region does not fit in the shared memory; check it against get_size");
        }
        address_ = static_cast<char *>(memory.bytes_) + skipped;
        size_ = size ? size : whole - skipped;
    }

    mapped_region(mapped_region &&) noexcept = default;
    mapped_region &operator=(mapped_region &&) noexcept = default;
    void swap(mapped_region &other) noexcept { std::swap(*this, other); }

    void *get_address() const noexcept { return segment_ ? address_ : nullptr; }
    std::size_t get_size() const noexcept { return segment_ ? size_ : 0; }
    mode_t get_mode() const noexcept { return mode_; }
    static std::size_t get_page_size() noexcept { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

private:
    std::shared_ptr<managed_shared_memory> segment_;
    mode_t mode_ = read_only;
    void *address_ = nullptr;
    std::size_t size_ = 0;
};

// Zeroed bytes without a name, which forked children share.
inline mapped_region anonymous_shared_memory(std::size_t size) {
    std::random_device random;
    const std::string name = "anonymous." + std::to_string(random()) + '.' + std::to_string(random());
    shared_memory_object memory(create_only, name, read_write, std::move(store_options().set(PSHM_STORE_TEMPORARY, 1)));
    memory.truncate(static_cast<offset_t>(size));
    shared_memory_object::remove(name);
    return {memory, read_write};
}

}  // namespace pshm::interprocess

#endif
