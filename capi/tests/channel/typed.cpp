// Channels through pshm.hpp. A role's path names its channel.
#include "../store/roles.h"
#include <poll.h>
#include <thread>

using namespace std::chrono_literals;
namespace channel = pshm::channel;

struct Point {
    float x, y;
};

template <class... T>
constexpr bool only_move = ((std::is_nothrow_move_constructible_v<T> && std::is_nothrow_move_assignable_v<T> &&
                             !std::is_copy_constructible_v<T> && !std::is_copy_assignable_v<T>) &&
                            ...);
static_assert(only_move<channel::publisher<>, channel::worker<>, channel::client<>, channel::server<>, channel::loan<>,
                        channel::sample<>, channel::call<>, channel::request<>, channel::notifier>);
static_assert(std::is_same_v<decltype(*std::declval<channel::sample<Point>>()), const Point &>);
static_assert(std::is_same_v<decltype(std::declval<channel::request<int[]>>()[0]), const int &>);

static std::string named(const char *suffix) { return path + std::string(suffix); }

static void topics() {
    const auto two = channel::options().set(PSHM_CHANNEL_CAPACITY, 2);
    const channel::publisher<Point> publisher(path, two);
    THROWS(PSHM_ERR_TIMED_OUT, publisher.wait_for_receivers(1, 5ms));
    THROWS(PSHM_ERR_WRONG_TYPE, channel::subscriber<Point[]>{path});
    THROWS(PSHM_ERR_WRONG_TYPE, channel::subscriber<double>{path});
    THROWS(PSHM_ERR_ARGUMENT, channel::subscriber<Point>(path, channel::options().set(99, 1)));
    const channel::subscriber<Point> subscriber(path);
    CHECK(publisher.receivers() == 1 && !subscriber.try_recv(5ms) && publisher.try_loan());
    THROWS(PSHM_ERR_WOULD_BLOCK, subscriber.recv(pshm::now));

    auto loan = publisher.loan();
    *loan = {1, 2};
    publisher.publish(std::move(loan));
    THROWS(PSHM_ERR_MISUSE, publisher.publish(std::move(loan)));
    publisher.send({3, 4});
    CHECK(!publisher.try_send({5, 6}) && !publisher.try_loan(5ms));
    auto sample = subscriber.recv();
    CHECK(sample->y == 2 && sample.lost_before() == 0);
    sample = subscriber.recv(std::chrono::steady_clock::now() + 1min);
    CHECK(sample->y == 4 && subscriber.lost() == 0);

    const pshm::store store(pshm::create_only, named("-store"), 4 * SIZE);
    const auto kept = channel::options().set(PSHM_CHANNEL_MEMORY, SIZE).set(PSHM_CHANNEL_HISTORY, 2);
    {
        const channel::publisher<int[]> slices(store, "slices", kept);
        CHECK(slices.largest() == SIZE && slices.try_loan_slice(0));
        THROWS(PSHM_ERR_TOO_LARGE, slices.loan_slice(SIZE_MAX / sizeof(int) + 2));
        auto numbers = slices.loan_slice(10);
        for (int &number : numbers) number = 7;
        numbers.truncate(3);
        slices.publish(std::move(numbers));
        slices.send({1, 2});
    }
    const channel::subscriber<int[]> late(store, "slices");
    const auto first = late.recv(), second = late.recv();
    CHECK(std::vector(first.begin(), first.end()) == std::vector{7, 7, 7} && second.size() == 2 && second[1] == 2);
}

static void unwinding() {
    const channel::producer<int> producer(path);
    const channel::worker<int> worker(path);
    // It does its work while an exception passes, which is no failure of that work.
    struct cleaner {
        const channel::worker<int> &of;
        ~cleaner() { CHECK(*of.recv(pshm::now) == 1); }
    };
    producer.send(1);
    try {
        const cleaner last{worker};
        const auto sample = worker.recv();
        throw 0;
    } catch (int) {
    }
    CHECK(!worker.try_recv());

    producer.send(2);
    worker.recv().fail();
    std::thread(
        [](channel::sample<int> moved) {
            try {
                const auto sample = std::move(moved);
                throw 0;
            } catch (int) {
            }
        },
        worker.recv(pshm::now))
        .join();
    CHECK(worker.recv(pshm::now).retries() == 2 && !worker.try_recv() && worker.lost() == 0);
}

template <class Call> static bool died_with(Call &call) {
    try {
        call.next_part();
    } catch (const channel::unanswered &failure) {
        CHECK(failure.code() == PSHM_ERR_UNANSWERED);
        return failure.server_died();
    }
    std::abort();
}

static void services() {
    const channel::client<int, char[]> client(path);
    const channel::server<int, char[]> server(path);
    client.wait_for_receivers(1, pshm::now);
    CHECK(client.receivers() == 1 && client.largest() == server.largest() && !client.try_call(0, 5ms));
    CHECK(!server.try_recv() && server.try_recv_batch(8).empty());
    THROWS(PSHM_ERR_TIMED_OUT, server.recv_batch(8, 5ms));

    std::vector<channel::call<char[]>> calls;
    auto loan = client.loan();
    *loan = 0;
    calls.push_back(client.publish(std::move(loan)));
    calls.push_back(client.send(1));
    calls.push_back(*client.try_send(2));
    auto batch = server.recv_batch(8);
    CHECK(batch.size() == 3 && *batch[2] == 2 && !calls[0].try_recv() && !batch[2].is_abandoned());
    calls.pop_back();
    CHECK(batch[2].is_abandoned());

    auto part = batch[0].loan_slice(1);
    part[0] = 'a';
    batch[0].publish(std::move(part));
    CHECK(batch[0].try_send(std::string("bc")));
    batch[0].finish();
    THROWS(PSHM_ERR_MISUSE, batch[0].finish());
    batch.clear();
    std::string whole;
    while (auto next = calls[0].next_part()) whole += next->payload().text();
    CHECK(whole == "abc" && !died_with(calls[1]));

    std::thread serving([&] { server.recv().send({'x'}); });
    CHECK(client.call(3)[0] == 'x');
    serving.join();
}

static void waiting() {
    const channel::subscriber<> subscriber(path);
    const channel::publisher<std::uint8_t[]> publisher(path);
    const channel::client<> client(named("-service"));
    const channel::server<> server(named("-service"));
    const pshm::endpoint endpoint;
    auto call = client.send("call");
    CHECK(channel::wait_any({subscriber, call, server}) == 2);
    auto request = server.recv();
    const std::vector<channel::source> sources{subscriber, call, server};
    CHECK(!channel::try_wait_any(sources));
    THROWS(PSHM_ERR_TIMED_OUT, channel::wait_any(sources, 5ms));
    THROWS(PSHM_ERR_WOULD_BLOCK, channel::wait_any(sources, pshm::now));
    endpoint.send(0, "note");
    CHECK(channel::wait_any({subscriber, endpoint}) == 1 && channel::wait_any({call, publisher}) == 1);

    const channel::notifier notifier;
    pollfd descriptor{notifier.fd(), POLLIN, 0};
    CHECK(!notifier.watch(sources));
    request.send(request);
    CHECK(poll(&descriptor, 1, -1) == 1 && notifier.watch(sources) == 1u);
    CHECK(call.try_recv()->payload().text() == "call");
}

static void mirror() {
    const channel::server<Point[], Point> server(path);
    say("ready");
    auto request = server.recv();
    for (const Point &point : request) request.send({point.y, point.x});
    request.finish();
}

static void greeter() {
    const channel::publisher<> publisher(path);
    say("ready");
    publisher.wait_for_receivers(1);
    publisher.send("hello");
}

static void stuck_server() {
    const auto request = channel::server<>(path).recv();
    request.send("part");
    hear();
}

static void bereaved_client() {
    auto call = channel::client<>(path).send("");
    CHECK(call.recv().payload().text() == "part");
    say("ready");
    CHECK(died_with(call));
}

MAIN(ROLE(topics), ROLE(unwinding), ROLE(services), ROLE(waiting), ROLE(mirror), ROLE(greeter), ROLE(stuck_server),
     ROLE(bereaved_client))
