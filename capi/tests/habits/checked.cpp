// A correct program with threads, for the sanitizers and valgrind. With a second argument it has a race of its own.
// usage: checked FOLDER [race]
#include "check.h"
#include <cstring>
#include <mutex>
#include <thread>
#include <vector>

static pshm_endpoint *endpoint;
static int handled, handed_over, raced;

static int on_request(const pshm_active_message *, void *) {
    handled++;
    return PSHM_OK;
}

template <class Body> static void on_two_threads(Body body) {
    std::thread other(body, 1);
    body(0);
    other.join();
}

static void send_and_receive(int) {
    std::vector<char> bytes(100000, 'x');
    for (size_t len : {8, 1000, 30000, 100000})
        for (int round = 0; round < 20; round++) {
            pshm_message message;
            OK(pshm_send(endpoint, pshm_rank(endpoint), bytes.data(), len, PSHM_FOREVER));
            OK(pshm_recv(endpoint, pshm_rank(endpoint), PSHM_FOREVER, &message));
            CHECK(std::memcmp(message.payload, bytes.data(), message.len) == 0);
            pshm_message_release(&message);
            OK(pshm_request(endpoint, pshm_rank(endpoint), 1, nullptr, 0, bytes.data(), len % 65536, PSHM_FOREVER));
            FAILS(PSHM_ERR_NO_SUCH_RANK, pshm_send(endpoint, 7, "", 0, PSHM_NOW));
            CHECK(*pshm_last_error());
        }
}

static void hand_over(int thread) {
    pshm_message message;
    if (thread == 0) {
        handed_over = 1;
        return OK(pshm_send(endpoint, pshm_rank(endpoint), "", 0, PSHM_FOREVER));
    }
    OK(pshm_recv(endpoint, pshm_rank(endpoint), PSHM_FOREVER, &message));
    CHECK(handed_over == 1);
    pshm_message_release(&message);
}

// Each thread has ends of its own, and they share those that receive.
static void use_channels(const std::string &prefix) {
    namespace channel = pshm::channel;
    const auto small = channel::options().set(PSHM_CHANNEL_MEMORY, 1 << 20);
    const channel::worker<int[]> worker(prefix + "queue", small);
    const channel::server<int, char[]> server(prefix + "service", small);
    on_two_threads([&](int) {
        const channel::subscriber<> subscriber(prefix + "topic", small);
        const channel::publisher<> publisher(prefix + "topic");
        const channel::producer<int[]> producer(prefix + "queue");
        const channel::client<int, char[]> client(prefix + "service");
        const channel::notifier notifier;
        for (int round = 0; round < 20; round++) {
            publisher.send("news");
            CHECK(subscriber.recv().payload().text() == "news");
            auto loan = producer.loan_slice(100);
            for (int &value : loan) value = 7;
            producer.publish(std::move(loan));
            CHECK(worker.recv()[99] == 7);
            auto call = client.send(round);
            notifier.watch({call});
            for (auto &request : server.recv_batch(1)) request.send(std::to_string(*request));
            CHECK(channel::wait_any({call}) == 0 && call.recv().payload().text() == std::to_string(round));
            THROWS(PSHM_ERR_UNANSWERED, call.recv());
        }
    });
}

int main(int argc, char **argv) {
    OK(pshm_join(nullptr, &endpoint));
    OK(pshm_on_request(endpoint, 1, on_request, nullptr, nullptr));
    on_two_threads(send_and_receive);
    on_two_threads(hand_over);
    OK(pshm_wait_until(endpoint, [](void *) { return handled == 160; }, nullptr, PSHM_FOREVER));

    pshm::store store(pshm::open_or_create, std::string(argv[1]) + "/store", 1 << 20);
    pshm::mutex<int> count(pshm::open_or_create, store, "count");
    on_two_threads([&](int) {
        for (int round = 0; round < 200; round++) {
            std::lock_guard lock(count);
            ++*count;
        }
    });
    use_channels(std::string(argv[1]) + "/" + std::to_string(pshm_rank(endpoint)));
    if (argc > 2) on_two_threads([](int) { raced++; });

    pshm_events *events;
    OK(pshm_events_open(endpoint, &events));
    OK(pshm_job_barrier(endpoint, PSHM_FOREVER));
    pshm_events_free(events);
    // Odd ranks end without leaving, and so with pshm's threads running.
    if (pshm_rank(endpoint) % 2 == 0) OK(pshm_leave(endpoint));
}
