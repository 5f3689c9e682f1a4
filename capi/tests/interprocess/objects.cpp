// Constructing, finding and destroying, offset pointers, and standard containers.
#include <algorithm>
#include <deque>
#include <numeric>

#include "common.hpp"

template <class T>
using vector = std::vector<T, ipc::allocator<T>>;

struct Counted {
    static inline int living = 0;
    explicit Counted(int value) : value(value) {
        if (living == 5) throw std::domain_error("one too many");
        living++;
    }
    ~Counted() { living--; }
    int value;
};

static void constructing() {
    auto segment = open_segment();
    const std::size_t fresh = segment.get_free_memory();
    using Pair = std::pair<double, int>;
    Pair *one = segment.construct<Pair>("one")(0.5, 1);
    CHECK(segment.find<Pair>("one") == std::make_pair(one, std::size_t{1}));
    CHECK(segment.find_or_construct<Pair>("one")(9.0, 9) == one && one->second == 1);
    THROWS(PSHM_ERR_EXISTS, segment.construct<Pair>("one")());
    CHECK(!segment.construct<Pair>("one", std::nothrow)());
    THROWS(PSHM_ERR_WRONG_TYPE, segment.find<int>("one"));
    THROWS(PSHM_ERR_WRONG_TYPE, segment.destroy<int>("one"));
    THROWS(PSHM_ERR_SETTING, segment.construct<int>(std::string("a\0b", 3))());
    CHECK(!segment.find<int>("none").first && !segment.destroy<int>("none"));

    const int firsts[] = {1, 2, 3};
    CHECK(segment.construct_it<Counted>("three")[3](firsts + 0)[2].value == 3 && Counted::living == 3);
    CHECK(throws<std::domain_error>([&] { segment.construct<Counted>("more")[3](0); }) && Counted::living == 3);
    CHECK(throws<std::domain_error>([&] { segment.construct<Counted>(ipc::anonymous_instance)[3](0); }));
    Counted *two = segment.construct<Counted>(ipc::anonymous_instance)[2](0);
    CHECK(Counted::living == 5 && segment.find<Counted>("three").second == 3 && !segment.find<Counted>("more").first);
    THROWS(PSHM_ERR_MISUSE, segment.destroy_ptr(two + 1));
    segment.destroy_ptr(two);
    THROWS(PSHM_ERR_MISUSE, segment.destroy_ptr(two));
    THROWS(PSHM_ERR_MISUSE, segment.destroy_ptr(&firsts[0]));
    CHECK(segment.destroy<Counted>("three") && Counted::living == 0);

    auto *flag = segment.construct<std::atomic<int>>(ipc::unique_instance)(4);
    CHECK(segment.find<std::atomic<int>>(ipc::unique_instance).first == flag && segment.get_num_named_objects() == 2);
    {
        using Owner = std::unique_ptr<std::atomic<int>, ipc::deleter<std::atomic<int>>>;
        Owner owner(flag, segment.get_segment_manager());
        segment.destroy_ptr(segment.construct<Owner>("owner")(std::move(owner)));
    }
    CHECK(segment.list().size() == 1 && segment.list()[0].name == "one");
    segment.destroy_ptr(one);
    CHECK(segment.get_free_memory() == fresh);

    // The rest of pshm.hpp takes such types too.
    pshm::object<Pair> handle(pshm::create_only, segment.get_store(), "handle", 1.5, 2);
    pshm::queue<Pair> queue(pshm::create_only, segment.get_store(), "queue", 1);
    queue.send(*segment.find<Pair>("handle").first);
    CHECK(queue.recv() == Pair(1.5, 2));
}

static void refusing() {
    auto segment = open_segment();
    ipc::managed_mapped_file other(ipc::create_only, path + std::string("2"), 1000);
    void *bytes = segment.allocate(10), *foreign = other.allocate(10);
    THROWS(PSHM_ERR_MISUSE, segment.deallocate(foreign));
    THROWS(PSHM_ERR_OUT_OF_RANGE, segment.get_handle_from_address(foreign));
    THROWS(PSHM_ERR_OUT_OF_RANGE, segment.get_address_from_handle(-1));
    segment.deallocate(bytes);
    THROWS(PSHM_ERR_MISUSE, segment.deallocate(bytes));
    THROWS(PSHM_ERR_SETTING, segment.allocate_aligned(8, 3));
    CHECK(throws<std::bad_alloc>([&] { segment.allocate(2 * SIZE); }) && !segment.allocate(2 * SIZE, std::nothrow));
    CHECK(throws<std::bad_alloc>([&] { segment.construct<char>("large")[2 * SIZE](); }));
    CHECK(throws<std::bad_alloc>([&] { segment.construct<int>(ipc::anonymous_instance)[SIZE_MAX / 2](); }));
    CHECK(throws<ipc::interprocess_exception>([&] { segment.allocate(2 * SIZE); }));
    CHECK(throws<ipc::interprocess_exception>([&] { segment.allocate_aligned(8, 3); }));
    CHECK(throws<std::exception>([&] { segment.allocate(2 * SIZE); }));
    CHECK(!segment.construct<char>("large", std::nothrow)[2 * SIZE]());

    vector<int> numbers(segment.get_segment_manager());
    CHECK(throws<std::bad_alloc>([&] {
        for (int next = 0;; next++) numbers.push_back(next);
    }));
    CHECK(numbers.size() >= SIZE / 16 && numbers.back() + 1u == numbers.size());
    THROWS(PSHM_ERR_IN_USE, ipc::managed_mapped_file::grow(path, 1));
    THROWS(PSHM_ERR_SETTING, ipc::managed_shared_memory(ipc::open_only, "a/b"));
    CHECK(!ipc::shared_memory_object::remove("a/b"));
}

static void pointing() {
    struct Base {
        int base = 1;
    };
    struct Derived : std::pair<int, int>, Base {
    } derived;
    int numbers[] = {3, 1, 2};
    ipc::offset_ptr<int> first = numbers, last = first + 3, null;
    std::sort(first, last);
    CHECK(*first == 1 && first[2] == 3 && last - first == 3 && *(last - 1) == 3 && first < last && !null);
    CHECK(null == nullptr && null == 0 && first != nullptr && first == numbers && *first++ == 1 && *--first == 1);
    const ipc::offset_ptr<const void> erased = first;
    CHECK(static_cast<ipc::offset_ptr<const int>>(erased) == first);
    const ipc::offset_ptr<Base> base = ipc::offset_ptr<Derived>(&derived);
    CHECK(base->base == 1 && ipc::static_pointer_cast<Derived>(base) == &derived);
    ipc::offset_ptr<void> own;
    own = &own;
    CHECK(own && own.get() == &own);
}

using Rows = vector<vector<std::pair<int, std::array<double, 40>>>>;

static void maker() {
    auto segment = open_segment();
    Rows &rows = *segment.construct<Rows>("rows")();
    for (int row = 0; row < 30; row++) rows.emplace_back(row, std::make_pair(row, std::array<double, 40>{}));
    auto *line = segment.construct<std::deque<int, ipc::allocator<int>>>("line")(1000, 2);
    segment.construct<std::ptrdiff_t>("handle")(segment.get_handle_from_address(&line->back()));
}

static void check_rows(const Rows &rows) {
    CHECK(rows.size() == 30);
    for (std::size_t row = 1; row < 30; row++) CHECK(rows[row].size() == row && rows[row].back().first == int(row));
}

// Two openings cannot both be where the maker's was.
static void finder() {
    ipc::managed_mapped_file::grow(path, 500);
    auto segment = open_segment();
    ipc::managed_mapped_file reader(ipc::open_read_only, path);
    CHECK(segment.get_size() == SIZE + 500 && reader.get_size() == SIZE + 500 && reader.list().size() == 3);
    for (auto *each : {&segment, &reader}) {
        check_rows(*each->find<Rows>("rows").first);
        CHECK(*static_cast<int *>(each->get_address_from_handle(*each->find<std::ptrdiff_t>("handle").first)) == 2);
        const auto *line = each->find<std::deque<int, ipc::allocator<int>>>("line").first;
        CHECK(std::accumulate(line->begin(), line->end(), 0) == 2000);
    }
    THROWS(PSHM_ERR_MISUSE, reader.construct<int>("new")());
    THROWS(PSHM_ERR_MISUSE, reader.destroy<Rows>("rows"));
    THROWS(PSHM_ERR_MISUSE, reader.allocate(1));

    const std::size_t before = segment.get_free_memory();
    finish(start_child([&] { CHECK(segment.destroy<Rows>("rows") && segment.construct<int>("child's")(5)); }));
    CHECK(segment.get_free_memory() > before + 100000 && *reader.find<int>("child's").first == 5);
}

static void regions() {
    const std::string name = "/region-" + std::to_string(getpid());
    THROWS(PSHM_ERR_NOT_FOUND, ipc::shared_memory_object(ipc::open_only, name, ipc::read_write));
    ipc::shared_memory_object memory(ipc::create_only, name, ipc::read_write);
    THROWS(PSHM_ERR_MISUSE, ipc::mapped_region(memory, ipc::read_write));
    memory.truncate(5000);
    ipc::shared_memory_object again(ipc::open_or_create, name.substr(1), ipc::read_write);
    ipc::shared_memory_object reader(ipc::open_only, name, ipc::read_only);
    const bool is_taken =
        throws<pshm::error>([&] { ipc::shared_memory_object(ipc::create_only, name, ipc::read_write); });
    CHECK(ipc::shared_memory_object::remove(name) && is_taken);

    again.truncate(5000);
    THROWS(PSHM_ERR_MISUSE, again.truncate(6000));
    THROWS(PSHM_ERR_MISUSE, ipc::mapped_region(reader, ipc::read_write));
    THROWS(PSHM_ERR_OUT_OF_RANGE, ipc::mapped_region(memory, ipc::read_write, 4000, 1001));
    const ipc::mapped_region whole(memory, ipc::read_write), tail(reader, ipc::read_only, 4999);
    CHECK(whole.get_size() == 5000 && tail.get_size() == 1 &&
          reinterpret_cast<std::uintptr_t>(whole.get_address()) % 4096 == 0);
    static_cast<char *>(whole.get_address())[4999] = 'x';
    CHECK(*static_cast<char *>(tail.get_address()) == 'x');

    const ipc::mapped_region anonymous = ipc::anonymous_shared_memory(100);
    auto *posted = new (anonymous.get_address()) ipc::interprocess_semaphore(1);
    finish(start_child([&] { posted->post(); }));
    CHECK(posted->get_count() == 2);
}

MAIN(ROLE(constructing), ROLE(refusing), ROLE(pointing), ROLE(maker), ROLE(finder), ROLE(regions))
