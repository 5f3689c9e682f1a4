// GPUs, their buffers and streams, and pinning. The manual is docs/languages/c-channels.md.
#ifndef PSHM_DEVICES_HPP
#define PSHM_DEVICES_HPP

#include <chrono>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "base.hpp"
#include "messages.hpp"

namespace pshm::gpu {

// An open GPU. Copies are the same one.
class device {
  public:
    // Takes over a handle of pshm.h.
    explicit device(pshm_device *raw) : raw_(raw, pshm_device_free) {}

    std::string name() const { return pshm_device_name(get()); }
    // For cudaSetDevice.
    int ordinal() const noexcept { return pshm_device_ordinal(get()); }
    void set_spinning(bool spins) const { detail::check(pshm_device_set_spinning(get(), spins)); }
    // False if the two can copy only through host memory.
    bool enable_peer_access(const device &peer) const {
        return detail::result<bool>(pshm_device_enable_peer_access, get(), peer.get());
    }

    const pshm_device *get() const noexcept { return raw_.get(); }

  private:
    std::shared_ptr<pshm_device> raw_;
};

// The GPUs that this process can open.
class devices {
  public:
    static devices cuda() { return devices(detail::result<pshm_devices *>(pshm_devices_cuda)); }
    static devices simulated(std::size_t count) {
        return devices(detail::result<pshm_devices *>(pshm_devices_simulated, count));
    }

    // By ordinal.
    std::vector<std::string> names() const {
        std::vector<std::string> all;
        for (int at = 0; at < pshm_devices_count(get()); at++) all.emplace_back(pshm_devices_name(get(), at));
        return all;
    }
    device open(const std::string &name) const {
        return device(detail::result<pshm_device *>(pshm_device_open, get(), name.c_str()));
    }
    device open(int ordinal) const { return open(std::to_string(ordinal)); }

    const pshm_devices *get() const noexcept { return raw_.get(); }

  private:
    explicit devices(pshm_devices *raw) : raw_(raw, pshm_devices_free) {}

    std::shared_ptr<pshm_devices> raw_;
};

// Samples that are used on it are published and released after its work.
class stream {
  public:
    explicit stream(const device &on) : raw_(detail::result<pshm_stream *>(pshm_stream_new, on.get())) {}
    // One of the program's own, which must outlive this and the samples that are used on it.
    stream(const device &on, void *cuda_stream)
        : raw_(detail::result<pshm_stream *>(pshm_stream_adopt, on.get(), cuda_stream)) {}

    // Its cudaStream_t, or null if it is simulated.
    void *raw() const noexcept { return pshm_stream_raw(get()); }
    void start_kernel(std::chrono::nanoseconds time) const {
        detail::check(pshm_stream_start_kernel(get(), time.count()));
    }
    // Waits for its work so far, and until the samples that wait for that have been published or released.
    void synchronize() const { detail::check(pshm_stream_synchronize(get())); }

    const pshm_stream *get() const noexcept { return raw_.get(); }

  private:
    detail::handle<pshm_stream, pshm_stream_free> raw_;
};

// Zeroed bytes on a GPU. Each call returns once the GPU has finished.
class buffer {
  public:
    buffer(const device &on, std::size_t len)
        : raw_(detail::result<pshm_device_buffer *>(pshm_device_buffer_new, on.get(), len)) {}
    // Another process's, which must keep it for as long as this lives.
    buffer(const device &on, const pshm_ipc_handle &lent)
        : raw_(detail::result<pshm_device_buffer *>(pshm_device_buffer_import, on.get(), &lent)) {}

    std::size_t size() const noexcept { return pshm_device_buffer_len(get()); }
    // Null if it is simulated or empty.
    template <class T = void> T *address() const noexcept {
        return static_cast<T *>(pshm_device_buffer_address(get()));
    }

    void write(std::size_t offset, bytes from) {
        detail::check(pshm_device_buffer_write(get(), offset, from.data(), from.size()));
    }
    void read(std::size_t offset, void *to, std::size_t len) const {
        detail::check(pshm_device_buffer_read(get(), offset, to, len));
    }
    // To the same range here.
    void copy_from(const buffer &source, std::size_t offset, std::size_t len) {
        detail::check(pshm_device_buffer_copy(get(), source.get(), offset, len));
    }
    void resize(std::size_t len) { detail::check(pshm_device_buffer_resize(get(), len)); }
    pshm_ipc_handle export_handle() const { return detail::result<pshm_ipc_handle>(pshm_device_buffer_export, get()); }

    pshm_device_buffer *get() const noexcept { return raw_.get(); }

  private:
    detail::handle<pshm_device_buffer, pshm_device_buffer_free> raw_;
};

// Keeps host memory pinned until it is destroyed.
class [[nodiscard]] pin {
  public:
    // The memory must outlive it.
    pin(const device &on, void *data, std::size_t len)
        : raw_(detail::result<pshm_pin *>(pshm_device_pin, on.get(), data, len)) {}
    // All the memory of a channel on the host, through any of its ends.
    template <class End>
    pin(const device &on, const End &end) : raw_(detail::result<pshm_pin *>(pshm_channel_pin, end.get(), on.get())) {}

  private:
    detail::handle<pshm_pin, pshm_pin_free> raw_;
};

} // namespace pshm::gpu

#endif
