// The store and the GPU partition through pshm.hpp.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <numeric>
#include <thread>

#include "roles.h"

using namespace std::chrono_literals;

namespace geometry {
struct Point {
    float x, y;
};
}  // namespace geometry
using geometry::Point;

struct alignas(256) Even {
    explicit Even(int from) : value(from) {
        if (from % 2) throw std::domain_error("odd");
    }
    int value;
};
template <>
inline constexpr std::string_view pshm::type_name<Even> = "an even number";

static_assert(pshm::type_name<Point> == "geometry::Point");
static_assert(pshm::type_name<std::array<Point[2], 3>> == "geometry::Point");
static_assert(pshm::type_name<long long> == "i64" && pshm::type_name<char> == "u8" && pshm::type_name<float> == "f32");
static_assert(!std::is_copy_constructible_v<pshm::gpu::task> && !std::is_copy_constructible_v<pshm::gpu::token>);

static pshm::store open() { return {pshm::open_or_create, path, SIZE}; }

static void maker() {
    THROWS(PSHM_ERR_NOT_FOUND, pshm::store(pshm::open_only, path));
    THROWS(PSHM_ERR_TIMED_OUT, pshm::store(pshm::open_when_created.within(1ms), path));
    pshm::store store(pshm::create_only, path, SIZE);
    pshm::object<Point>(pshm::create_only, store, "corner", 3.0f, 4.0f);
    pshm::object<int[3]>(pshm::create_only, store, "three", 1, 2, 3);
    pshm::array<Point>(pshm::create_only, store, "line", 4, [](std::size_t at) { return Point{1, float(at)}; });
    pshm::array<short>(pshm::create_only, store, "sevens", 10, short{7});
    try {
        pshm::array<Even>(pshm::create_only, store, "even", 3, [](std::size_t at) { return int(at); });
        CHECK(false);
    } catch (const std::domain_error &) {
        CHECK(!store.find<pshm::array<Even>>("even"));
    }
    pshm::object<Even>(pshm::create_only, store, "even", 8);
    pshm::block block(store, 5);
    memcpy(block.data(), "bytes", 5);
    pshm::queue<pshm_block_id> ids(pshm::create_only, store, "ids", 1);
    ids.send(block.id());
    CHECK(!ids.try_send(block.id(), 1ms) && ids.size() == 1 && ids.capacity() == 1);
}

static void finder() {
    pshm::store store(pshm::open_only, path);
    CHECK(store.size() == SIZE && store.available() > SIZE);
    CHECK(pshm::object<Point>(pshm::open_or_create, store, "corner", 0.0f, 0.0f)->y == 4);
    CHECK((**store.find<pshm::object<int[3]>>("three"))[2] == 3);
    pshm::array<Point> line(pshm::open_only, store, "line");
    CHECK(line.size() == 4 && line[3].y == 3);
    auto sevens = *store.find<pshm::array<short>>("sevens");
    CHECK(std::accumulate(sevens.begin(), sevens.end(), 0) == 70);
    pshm::object<Even> even(pshm::open_when_created, store, "even");
    CHECK(even->value == 8 && reinterpret_cast<std::uintptr_t>(&*even) % 256 == 0);
    THROWS(PSHM_ERR_WRONG_TYPE, store.find<pshm::object<double>>("corner"));
    THROWS(PSHM_ERR_EXISTS, pshm::object<Point>(pshm::create_only, store, "corner"));
    auto all = store.list();
    CHECK(all.size() == 6 && all[1].type_name == "an even number" && all[3].kind == PSHM_KIND_ARRAY);

    pshm::queue<pshm_block_id> ids(pshm::open_only, store, "ids");
    pshm::block block(store, ids.recv());
    CHECK(!ids.try_recv() && block.size() == 5 && memcmp(block.data(), "bytes", 5) == 0 && store.blocks().size() == 1);
    store.destroy(block.id());
    CHECK(store.blocks().empty() && store.destroy("line") && !store.destroy("line") && pshm::store::remove(path));
}

static void holder() {
    pshm::mutex<Point> point(pshm::open_or_create, open(), "point", 1.0f, 1.0f);
    std::lock_guard lock(point);
    point->x = 2;
    halt();
}

static void heir() {
    pshm::mutex<Point> point(pshm::open_only, open(), "point");
    CHECK(!std::unique_lock(point, std::try_to_lock) && !std::unique_lock(point, 5ms));
    CHECK(!std::unique_lock(point, std::chrono::steady_clock::now() + 5ms) && !point.owner_died());
    say("ready");
    for (int turn = 0; turn < 2; turn++) {
        std::lock_guard lock(point);
        CHECK(point.owner_died() && point->x == 2 && (*point).y == 1);
    }
}

static void watcher() {
    pshm::mutex<Point> point(pshm::create_only, open(), "point", 1.0f, 1.0f);
    pshm::condvar changed(pshm::create_only, open(), "changed");
    std::unique_lock lock(point);
    say("ready");
    CHECK(!changed.wait(lock, [&] { return point->y == 2; }) && point.owner_died() && point->x == 2);
    point.mark_repaired();
}

static void forking() {
    pshm::array<int> numbers(pshm::create_only, open(), "numbers", 2);
    pshm::object<Point> corner(pshm::create_only, open(), "corner");
    pshm::mutex<int> count(pshm::create_only, open(), "count");
    pshm::block block(open(), 8);
    pshm::endpoint endpoint;
    auto window = endpoint.create_window(8);
    auto buffer = endpoint.create_buffer(8);
    if (fork() == 0) {
        THROWS(PSHM_ERR_FORKED, numbers[0] = 1);
        THROWS(PSHM_ERR_FORKED, numbers.begin());
        THROWS(PSHM_ERR_FORKED, corner->x = 1);
        THROWS(PSHM_ERR_FORKED, *count = 1);
        THROWS(PSHM_ERR_FORKED, block.data());
        THROWS(PSHM_ERR_FORKED, window.data());
        THROWS(PSHM_ERR_FORKED, endpoint.window(0));
        THROWS(PSHM_ERR_FORKED, buffer.data());
        numbers = pshm::array<int>(pshm::open_only, open(), "numbers");
        numbers[1] = 7;
        _exit(0);
    }
    int status;
    CHECK(wait(&status) > 0 && status == 0 && numbers[0] == 0 && numbers[1] == 7);
}

static void repairer() {
    pshm::mutex<Point> point(pshm::open_only, open(), "point");
    THROWS(PSHM_ERR_MISUSE, point.mark_repaired());
    for (bool is_broken : {true, false}) {
        std::unique_lock lock(point);
        CHECK(point.owner_died() == is_broken);
        point.mark_repaired();
    }
}

static void waiting() {
    auto store = open();
    pshm::mutexes<int> cells(pshm::create_only, store, "cells", 3, [](std::size_t at) { return int(at); });
    pshm::mutex<> bare(pshm::create_only, store, "bare");
    pshm::condvar changed(pshm::create_only, store, "changed");
    pshm::barrier barrier(pshm::create_only, store, "barrier", 2);
    THROWS(PSHM_ERR_TIMED_OUT, barrier.wait(1ms));
    std::atomic<bool> is_over{false};
    std::thread other([&] {
        pshm::mutexes<int> same(pshm::open_only, store, "cells");
        // Steady notifications must not put a time-out off.
        while (!is_over) changed.notify_all(), std::this_thread::yield();
        pshm::barrier(pshm::open_only, store, "barrier").wait();
        std::scoped_lock all(bare, same[0], same[2]);
        *same[0] = *same[2];
        changed.notify_all();
    });
    std::unique_lock lock(cells[0]);
    CHECK(!changed.wait_for(lock, 20ms, [] { return false; }));
    THROWS(PSHM_ERR_MISUSE, cells[0].lock());
    is_over = true;
    barrier.wait();
    changed.wait(lock, [&] { return *cells[0] == 2; });
    other.join();
}

static void gpus() {
    namespace gpu = pshm::gpu;
    gpu::partition_options options;
    options.gpus({"0", "1"}).set(PSHM_PARTITION_TOKENS_PER_GPU, 1).set(PSHM_PARTITION_MODE, PSHM_MODE_RGEM);
    THROWS(PSHM_ERR_NOT_FOUND, gpu::partition(open(), "all"));
    gpu::partition all(open(), "all", options);
    CHECK(all.gpus() == std::vector<std::string>{"0", "1"} && all.tokens_per_gpu() == 1);
    {
        gpu::lease first(all), second(all);
        gpu::task one(all, "one"), three(all, "three");
        one.set_level(3), three.set_deadline(std::chrono::steady_clock::now() - 1s);
        auto token = one.acquire(), orphan = gpu::task(all, "two").acquire();
        CHECK(first.gpu() == 0 && second.gpu() == 1 && orphan.gpu() == 1 && orphan.index() == 1);
        CHECK(!token.moved_from() && !token.last_holder_died() && !three.try_acquire(1ms));
        CHECK(all.requests().size() == 4 && all.requests()[1].label == "two");
        auto migration = orphan.migration(token.gpu());
        {
            std::lock_guard migrating(migration);
            CHECK(!std::unique_lock(token.copy_out, 1ms) && std::unique_lock(token.copy_in, std::try_to_lock));
            std::lock_guard running(token.execute);
        }
        CHECK(token.copy_out.try_lock());
    }
    CHECK(all.requests().empty());
}

MAIN(ROLE(maker), ROLE(finder), ROLE(holder), ROLE(heir), ROLE(watcher), ROLE(forking), ROLE(repairer),
     ROLE(waiting), ROLE(gpus))
