// The same work on pshm::interprocess and on Boost.Interprocess, in turns. docs/performance.md has the command.
// usage: interprocess [WORD], for the rows whose names contain the word
#include "common.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <boost/container/map.hpp>
#include <boost/container/string.hpp>
#include <boost/interprocess/allocators/allocator.hpp>
#include <boost/interprocess/ipc/message_queue.hpp>
#include <boost/interprocess/managed_shared_memory.hpp>
#include <boost/interprocess/sync/interprocess_condition.hpp>
#include <boost/interprocess/sync/interprocess_semaphore.hpp>
#include <boost/interprocess/sync/interprocess_sharable_mutex.hpp>
#include <mutex>
#include <pshm/interprocess.hpp>
#include <random>
#include <string>
#include <vector>

#define LIBRARY(name, space)                                                                                           \
  struct name {                                                                                                        \
    using segment = space::managed_shared_memory;                                                                      \
    using mutex = space::interprocess_mutex;                                                                           \
    using sharable = space::interprocess_sharable_mutex;                                                               \
    using semaphore = space::interprocess_semaphore;                                                                   \
    using condition = space::interprocess_condition;                                                                   \
    using queue = space::message_queue;                                                                                \
    template <class T> using lock = space::scoped_lock<T>;                                                             \
    template <class T> using allocator = space::allocator<T, segment::segment_manager>;                                \
    static constexpr auto create_only = space::create_only;                                                            \
    static void remove(const char *name) { space::shared_memory_object::remove(name); }                                \
  }
LIBRARY(Ours, pshm::interprocess);
LIBRARY(Theirs, boost::interprocess);

static const std::string NAME = "compare-" + std::to_string(getpid());
enum { TURNS = 9 };

template <class L> typename L::segment new_segment(size_t size) {
  typename L::segment segment(L::create_only, NAME.c_str(), size);
  L::remove(NAME.c_str());
  return segment;
}

// Runs `work(rank)` in this many children at once, each on a core of its own. Returns the nanoseconds of the slowest.
template <class Work> double in_children(int ranks, Work work) {
  struct Line {
    std::atomic<int> arrived;
    double nanoseconds[2];
  };
  auto *line = static_cast<Line *>(mmap(nullptr, sizeof(Line), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON, -1, 0));
  for (int rank = 0; rank < ranks; rank++) {
    if (fork() != 0) continue;
    pin(rank, 2);
    for (line->arrived++; line->arrived < ranks;) {
    }
    const double start = now();
    work(rank);
    line->nanoseconds[rank] = 1e9 * (now() - start);
    _exit(0);
  }
  for (int status, rank = 0; rank < ranks; rank++) require(wait(&status) > 0 && status == 0, "a child's end");
  const double slowest = std::max(line->nanoseconds[0], line->nanoseconds[1]);
  munmap(line, sizeof(Line));
  return slowest;
}

// Each rank adds under the lock in one step of so many, a power of two. In the others it reads.
template <class L, class Lock> double locking(int ranks, int writes_one_in) {
  struct Counts {
    Lock lock;
    long first = 0, second = 0;
  };
  const long steps = 1 << 20;
  auto segment = new_segment<L>(1 << 16);
  Counts *counts = segment.template construct<Counts>("counts")();
  const double time = in_children(ranks, [&](int) {
    for (long step = 0; step < steps; step++) {
      if constexpr (std::is_same_v<Lock, typename L::sharable>) {
        if (step & (writes_one_in - 1)) {
          counts->lock.lock_sharable();
          require(counts->first == counts->second, "a reader's view");
          counts->lock.unlock_sharable();
          continue;
        }
      }
      std::lock_guard<Lock> guard(counts->lock);
      counts->first++, counts->second++;
    }
  });
  require(counts->first == ranks * steps / writes_one_in, "the total");
  return time / steps;
}

template <class L> double semaphores() {
  const int steps = 20000;
  auto segment = new_segment<L>(1 << 16);
  typename L::semaphore *pair[2];
  for (int rank : {0, 1})
    pair[rank] = segment.template construct<typename L::semaphore>(rank ? "1" : "0")(rank ? 0u : 1u);
  return in_children(2,
                     [&](int rank) {
                       for (int step = 0; step < steps; step++) pair[rank]->wait(), pair[1 - rank]->post();
                     }) /
         steps;
}

template <class L> double conditions() {
  struct Turn {
    typename L::mutex mutex;
    typename L::condition changed;
    int whose = 0;
  };
  const int steps = 10000;
  auto segment = new_segment<L>(1 << 16);
  Turn *turn = segment.template construct<Turn>("turn")();
  return in_children(2,
                     [&](int rank) {
                       for (int step = 0; step < steps; step++) {
                         typename L::template lock<typename L::mutex> lock(turn->mutex);
                         turn->changed.wait(lock, [&] { return turn->whose == rank; });
                         turn->whose = 1 - rank;
                         turn->changed.notify_one();
                       }
                     }) /
         steps;
}

template <class L> double messages(size_t size) {
  const uint64_t steps = 10000;
  const std::string names[2] = {NAME + "-0", NAME + "-1"};
  typename L::queue queues[2] = {{L::create_only, names[0].c_str(), 16, size},
                                 {L::create_only, names[1].c_str(), 16, size}};
  for (const auto &name : names) L::queue::remove(name.c_str());
  return in_children(2,
                     [&](int rank) {
                       std::vector<uint64_t> message(size / 8);
                       for (uint64_t step = 0; step < steps; step++) {
                         size_t received;
                         unsigned priority;
                         if (rank == 0) message.back() = step, queues[1].send(message.data(), size, 0);
                         queues[rank].receive(message.data(), size, received, priority);
                         require(received == size && message.back() == step, "a message");
                         if (rank == 1) queues[0].send(message.data(), size, 0);
                       }
                     }) /
         steps;
}

// Each rank keeps `live` allocations, and replaces one at random in each step. Sizes are spread evenly over the powers
// of two from 8 to `longest`.
template <class L> double allocating(int ranks, size_t live, double longest) {
  const size_t steps = 10 * live;
  std::mt19937 random;
  std::vector<std::pair<uint32_t, uint32_t>> plan(steps);
  for (size_t step = 0; step < steps; step++) {
    const double size = 8 * pow(longest / 8, std::uniform_real_distribution<>()(random));
    plan[step] = {step < live ? step : random() % live, size};
  }
  auto segment = new_segment<L>(ranks * live * (longest / 3 + 64) + (1 << 20));
  return in_children(ranks,
                     [&](int) {
                       std::vector<void *> held(live);
                       for (auto [index, size] : plan) {
                         if (held[index]) segment.deallocate(held[index]);
                         *static_cast<char *>(held[index] = segment.allocate(size)) = 1;
                       }
                     }) /
         steps;
}

// Keys and values are too long to lie inside a string.
template <class L> double filling(size_t count) {
  using string = boost::container::basic_string<char, std::char_traits<char>, typename L::template allocator<char>>;
  using map = boost::container::map<string, string, std::less<string>,
                                    typename L::template allocator<std::pair<const string, string>>>;
  auto segment = new_segment<L>(count * 320);
  auto *manager = segment.get_segment_manager();
  map *all = segment.template construct<map>("all")(manager);
  const double time = in_children(1, [&](int) {
    for (size_t index = 0; index < count; index++) {
      char key[40];
      snprintf(key, sizeof key, "%016zx, a key of a map", index * 0x9e3779b97f4a7c15);
      all->emplace(string(key, manager), string("and the value that goes with that key", manager));
    }
  });
  require(all->size() == count, "the map's size");
  return time / count;
}

template <class Work> void row(const char *word, const char *name, Work work) {
  if (!strstr(name, word)) return;
  std::vector<double> ours, theirs;
  for (int turn = 0; turn < TURNS; turn++) ours.push_back(work(Ours())), theirs.push_back(work(Theirs()));
  for (auto *times : {&ours, &theirs}) std::sort(times->begin(), times->end());
  printf("| %s | %.1f | %.1f | %.2f |\n", name, ours[TURNS / 2], theirs[TURNS / 2],
         ours[TURNS / 2] / theirs[TURNS / 2]);
  fflush(stdout);
}

#define ROW(name, ...)                                                                                                 \
  row(count > 1 ? arguments[1] : "", name, [](auto library) {                                                          \
    using L = decltype(library);                                                                                       \
    return __VA_ARGS__;                                                                                                \
  })

int main(int count, char **arguments) {
  puts("| work | pshm | Boost | ratio |\n| --- | --- | --- | --- |");
  fflush(stdout);
  ROW("mutex, alone", locking<L, typename L::mutex>(1, 1));
  ROW("mutex, 2 processes", locking<L, typename L::mutex>(2, 1));
  ROW("reader-writer lock, reading alone", locking<L, typename L::sharable>(1, 1 << 20));
  ROW("reader-writer lock, writing alone", locking<L, typename L::sharable>(1, 1));
  ROW("reader-writer lock, 2 readers", locking<L, typename L::sharable>(2, 1 << 20));
  ROW("reader-writer lock, 2 processes that write once in 16", locking<L, typename L::sharable>(2, 16));
  ROW("semaphore, round trip", semaphores<L>());
  ROW("condition, round trip", conditions<L>());
  ROW("message queue, round trip of 8 B", messages<L>(8));
  ROW("message queue, round trip of 4 KiB", messages<L>(4096));
  ROW("allocating and freeing 8 B to 4 KiB, among 10,000", allocating<L>(1, 10000, 4096));
  ROW("allocating and freeing 8 B to 4 KiB, among 100,000", allocating<L>(1, 100000, 4096));
  ROW("allocating and freeing 8 B to 256 B, among 10,000", allocating<L>(1, 10000, 256));
  ROW("allocating and freeing 8 B to 64 KiB, among 10,000", allocating<L>(1, 10000, 65536));
  ROW("allocating and freeing 8 B to 4 KiB, 2 processes", allocating<L>(2, 10000, 4096));
  ROW("filling a map of 100,000 strings", filling<L>(100000));
  ROW("filling a map of 1,000,000 strings", filling<L>(1000000));
}
