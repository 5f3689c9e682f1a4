// Messages of varying length, by priority.
#ifndef PSHM_INTERPROCESS_MESSAGE_QUEUE_HPP
#define PSHM_INTERPROCESS_MESSAGE_QUEUE_HPP

#include <cstddef>
#include <cstdint>
#include <string>

#include "common.hpp"

namespace pshm::interprocess {

// It lies in a given store, or else in one of its own. A forked child may use it, for as long as the parent has it too.
class message_queue {
public:
    using size_type = std::size_t;

    // One that exists must have this capacity and size.
    message_queue(opening way, const store &in, const std::string &name, size_type capacity, size_type max_size)
        : raw_(impl::result<pshm_message_queue *>(pshm_message_queue_open, in.get(), way.how, name.c_str(), capacity,
                                                  max_size, way.limit.count())) {}
    message_queue(finding way, const store &in, const std::string &name) : message_queue(way, in, name, 0, 0) {}
    message_queue(opening way, const std::string &name, size_type capacity, size_type max_size,
                  const store_options &options = {})
        : message_queue(way, impl::store_for_one(way, own_name(name), room_for(capacity, max_size), options), "queue",
                        capacity, max_size) {}
    message_queue(finding way, const std::string &name, const store_options &options = {})
        : message_queue(way, store(way, own_name(name), options), "queue") {}

    static bool remove(const std::string &name, const store_options &options = {}) noexcept {
        return impl::remove_store([&] { return own_name(name); }, options);
    }

    void send(const void *message, size_type size, unsigned priority) { timed_send(message, size, priority, forever); }
    bool try_send(const void *message, size_type size, unsigned priority) {
        return timed_send(message, size, priority, now);
    }
    // False if there was no room in time.
    bool timed_send(const void *message, size_type size, unsigned priority, timeout limit) {
        return impl::in_time(pshm_message_queue_send(get(), message, size, priority, limit.count()));
    }

    // A message that is longer than `room` stays, and PSHM_ERR_TOO_LARGE is thrown.
    void receive(void *buffer, size_type room, size_type &size, unsigned &priority) {
        timed_receive(buffer, room, size, priority, forever);
    }
    bool try_receive(void *buffer, size_type room, size_type &size, unsigned &priority) {
        return timed_receive(buffer, room, size, priority, now);
    }
    bool timed_receive(void *buffer, size_type room, size_type &size, unsigned &priority, timeout limit) {
        return impl::in_time(pshm_message_queue_recv(get(), buffer, room, limit.count(), &size, &priority));
    }

    size_type get_max_msg() const noexcept { return pshm_message_queue_capacity(get()); }
    size_type get_max_msg_size() const noexcept { return pshm_message_queue_max_len(get()); }
    size_type get_num_msg() const noexcept { return pshm_message_queue_len(get()); }

    pshm_message_queue *get() const noexcept { return raw_.get(); }

private:
    static std::string own_name(const std::string &name) { return impl::store_name(name, "message_queue."); }

    // The numbers are checked here too, so that wrong ones leave no store behind.
    static size_type room_for(size_type capacity, size_type max_size) {
        constexpr size_type beside_each = 36;
        if (capacity == 0 || capacity > UINT32_MAX || max_size > UINT32_MAX) {
            throw error(PSHM_ERR_ARGUMENT, "a message queue has 1 to 2^32 - 1 messages, of up to 2^32 - 1 bytes");
        }
        return capacity > SIZE_MAX / (max_size + beside_each) ? SIZE_MAX : capacity * (max_size + beside_each);
    }

    impl::handle<pshm_message_queue, pshm_message_queue_free> raw_;
};

}  // namespace pshm::interprocess

#endif
