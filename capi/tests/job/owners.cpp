// pshm.hpp's jobs, at three ranks.
#include <check.h>
#include <poll.h>

#include <array>
#include <cstring>

using namespace std::chrono_literals;

namespace {

enum { ECHO, ECHOED, THROW, QUIT };
int me, next, previous;

template <class Function>
int thrown_by(Function function) {
    try {
        function();
    } catch (int thrown) {
        return thrown;
    }
    return 0;
}

void plain_messages(const pshm::endpoint &endpoint) {
    CHECK(!endpoint.try_recv());
    THROWS(PSHM_ERR_TIMED_OUT, endpoint.recv(previous, 1ms));
    endpoint.barrier();

    pshm::events events(endpoint);
    endpoint.send(next, "text");
    CHECK(endpoint.try_send(next, std::vector<int>{me, 7}, pshm::forever));
    endpoint.send(next, std::string("unwanted"));
    pollfd watched{events.fd(), POLLIN, 0};
    CHECK(poll(&watched, 1, -1) == 1);
    events.clear();

    std::vector<pshm::message> held;
    held.push_back(endpoint.recv_among({previous, next}));
    CHECK(held[0].source() == previous && held[0].payload().text() == "text" && !held[0].take_buffer());
    std::array<int, 3> numbers{};
    CHECK(endpoint.recv_into(previous, numbers.data(), sizeof numbers) == 2 * sizeof(int));
    CHECK(numbers[0] == previous && numbers[1] == 7);
    endpoint.barrier();
    CHECK(endpoint.discard(previous));

    auto buffer = endpoint.create_buffer(1 << 20);
    std::strcpy(static_cast<char *>(buffer.data()), "frame");
    THROWS(PSHM_ERR_NO_SUCH_RANK, endpoint.send_buffer(3, buffer));
    endpoint.send_buffer(next, buffer);
    CHECK(buffer.size() == 0);
    held[0] = *endpoint.try_recv(previous, pshm::forever);
    buffer = *held[0].take_buffer();
    CHECK(buffer.size() == 1 << 20 && std::strcmp(static_cast<char *>(buffer.data()), "frame") == 0);
    // It would wait for ever if assigning had not released the first message.
    endpoint.flush();
}

void active_messages(const pshm::endpoint &endpoint) {
    auto own = endpoint.create_window(64);
    auto echoes = std::make_shared<std::string>();
    endpoint.on_request(ECHO, [](pshm::request request) {
        if (request.offset()) return request.reply_long(ECHOED, request.args(), request.payload(), 32);
        request.reply(ECHOED, request.args(), request.payload());
        THROWS(PSHM_ERR_MISUSE, request.reply(ECHOED));
    });
    endpoint.on_reply(ECHOED, [echoes, count = std::make_unique<unsigned>()](const pshm::active_message &reply) {
        CHECK(reply.source() == next && reply.args().size() == 2 && reply.args()[1] == ++*count);
        *echoes += reply.payload().text();
    });
    endpoint.barrier();
    endpoint.request(next, ECHO, {0, 1}, "medium ");
    endpoint.request_long(next, ECHO, std::array<std::uint32_t, 2>{0, 2}, "long", 16);
    endpoint.wait_until([&] { return *echoes == "medium long"; });
    CHECK(std::memcmp(static_cast<char *>(own.data()) + 32, "long", 4) == 0 && own.size() == 64);
    endpoint.barrier();
}

void exceptions(const pshm::endpoint &endpoint) {
    endpoint.on_request(THROW, [](pshm::request request) { throw static_cast<int>(request.args()[0]); });
    CHECK(endpoint.try_request(me, THROW, {5}));
    endpoint.request(me, THROW, {6});
    CHECK(thrown_by([&] { endpoint.poll(); }) == 5);
    CHECK(thrown_by([&] { endpoint.wait_among({me}, [] { return false; }); }) == 6);
    CHECK(thrown_by([&] { endpoint.wait_until([]() -> bool { throw 7; }); }) == 7);
    CHECK(endpoint.poll() == 0);

    int id = endpoint.on_request(PSHM_ANY_HANDLER, [&](pshm::request) { endpoint.barrier(); });
    endpoint.request(me, id);
    THROWS(PSHM_ERR_IN_HANDLER, endpoint.poll());
    auto captured = std::make_shared<int>();
    THROWS(PSHM_ERR_HANDLER_TAKEN, endpoint.on_request(id, [captured](pshm::request) {}));
    CHECK(captured.use_count() == 1);
}

void collectives_and_windows(const pshm::endpoint &endpoint) {
    CHECK(endpoint.exchange(me * 1.5) == std::vector{0.0, 1.5, 3.0});
    int number = me;
    endpoint.broadcast(2, &number, sizeof number);
    CHECK(number == 2);

    auto theirs = endpoint.window(next), common = endpoint.window(PSHM_COMMON);
    theirs.put(0, std::array{me});
    CHECK(theirs.compare_exchange32(4, 0, 3) == 0 && theirs.atomic32(4, PSHM_ATOMIC_LOAD) == 3);
    CHECK(theirs.compare_exchange64(8, 1, 3) == 0);
    std::array<char, 3> letters{'a', 'b', 'c'};
    theirs.put_strided(16, &letters[0], 1, {{3, 2, 1}});
    theirs.get_strided(16, &letters[2], 1, {{3, 2, -1}});
    CHECK(letters == std::array{'c', 'b', 'a'});
    CHECK(theirs.atomic_add_f32(24, 1.5f) == 0 && theirs.atomic_add_f32(24, 1) == 1.5f);
    CHECK(theirs.atomic_add_f64(8, 0.5) == 0 && theirs.atomic_add_f64(8, 1) == 0.5);
    endpoint.fence();
    common.atomic64(0, PSHM_ATOMIC_ADD, 1);
    common.wake();
    endpoint.wait_until([&] { return common.atomic64(0, PSHM_ATOMIC_LOAD) == 3; }, 100s);
    endpoint.window(me).get(0, &number, sizeof number);
    CHECK(number == previous);
    endpoint.barrier_notify(42);
    CHECK(endpoint.barrier_wait() == 42);
}

void destroying_an_endpoint_in_its_handler_is_harmless() {
    pshm::job_options alone;
    alone.name(std::getenv("PSHM_JOB") + std::to_string(me)).set(PSHM_JOB_RANK, 0).set(PSHM_JOB_SIZE, 1);
    std::optional<pshm::endpoint> doomed(std::in_place, alone);
    doomed->on_request(QUIT, [&](pshm::request) { doomed.reset(); });
    doomed->request(0, QUIT);
    CHECK(doomed->poll() == 1 && !doomed);
}

}  // namespace

int main() {
    pshm::endpoint first(pshm::job_options().set(PSHM_JOB_COMMON_LEN, 8).set(PSHM_JOB_QUEUE_DEPTH, 64));
    pshm::endpoint endpoint = std::move(first);
    THROWS(PSHM_ERR_NULL, first.wake());
    CHECK(endpoint.size() == 3 && endpoint.limit(PSHM_JOB_QUEUE_DEPTH) == 64);
    me = endpoint.rank(), next = (me + 1) % 3, previous = (me + 2) % 3;
    int left = 0;
    endpoint.on_departure([&](int rank, int status) { left += status == endpoint.status(rank) && status == PSHM_RANK_LEFT; });

    plain_messages(endpoint);
    active_messages(endpoint);
    exceptions(endpoint);
    collectives_and_windows(endpoint);
    destroying_an_endpoint_in_its_handler_is_harmless();
    if (me == 0) endpoint.wait_among({}, [&] { return left == 2; });
}
