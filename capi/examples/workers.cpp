// Workers that share a named segment with a barrier, an array of mutexes and a GPU pool.
//
//     c++ -std=c++17 workers.cpp -o workers $(pkg-config --cflags --libs pshm)
//     cargo run -p pshm-capi --example tally -- demo &
//     ./workers demo 3 & ./workers demo 3 & ./workers demo 3
//
// The Rust program reads the totals under the same mutex. No GPU is used: "0" and "1" are only names.
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <pshm.hpp>
#include <string>

constexpr int jobs_each = 100;

// tally.rs declares the same.
struct Totals {
    std::uint64_t workers;
    std::uint64_t finished;
    std::uint64_t jobs;
};

static void work(const std::string &name, std::size_t workers) {
    pshm::store segment(pshm::open_or_create, name, 1 << 20, pshm::store_options().set(PSHM_STORE_TEMPORARY, true));
    pshm::gpu::partition pool(segment, "pool", pshm::gpu::partition_options().gpus({"0", "1"}));
    pshm::mutexes<std::uint64_t> jobs_on(pshm::open_or_create, segment, "jobs on each GPU", pool.gpus().size());
    pshm::mutex<Totals> totals(pshm::open_or_create, segment, "totals", Totals{workers, 0, 0});
    pshm::condvar changed(pshm::open_or_create, segment, "changed");
    // The tally is a party too.
    pshm::barrier start(pshm::open_or_create, segment, "start", workers + 1);

    // Everybody has a GPU before anybody starts.
    pshm::gpu::lease lease(pool);
    start.wait();
    std::cout << "working on GPU " + pool.gpus()[lease.gpu()] + "\n";
    auto &jobs = jobs_on[lease.gpu()];
    for (int job = 0; job < jobs_each; job++) {
        std::lock_guard lock(jobs);
        // A count is whole wherever its holder died. A longer change would be checked here.
        if (jobs.owner_died()) jobs.mark_repaired();
        ++*jobs;
    }

    // Nobody repairs these two, so the tally fails if a worker dies between them.
    std::lock_guard lock(totals);
    totals->jobs += jobs_each;
    totals->finished++;
    changed.notify_all();
}

int main(int count, char **arguments) {
    const int workers = count == 3 ? std::atoi(arguments[2]) : 0;
    if (workers < 1) {
        std::cerr << "usage: workers STORE WORKERS\n";
        return 2;
    }
    try {
        work(arguments[1], workers);
    } catch (const pshm::error &error) {
        std::cerr << "workers: " << error.what() << "\n";
        return 1;
    }
}
