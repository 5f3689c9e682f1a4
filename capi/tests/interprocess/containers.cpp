// Boost.Container's containers, nested, between processes.
#include <boost/container/deque.hpp>
#include <boost/container/flat_map.hpp>
#include <boost/container/list.hpp>
#include <boost/container/map.hpp>
#include <boost/container/string.hpp>
#include <boost/container/vector.hpp>
#include <boost/unordered_map.hpp>

#include "common.hpp"

namespace bc = boost::container;
using string = bc::basic_string<char, std::char_traits<char>, ipc::allocator<char>>;
using strings = bc::vector<string, ipc::allocator<string>>;
using Index = bc::map<string, strings, std::less<>, ipc::allocator<std::pair<const string, strings>>>;

struct Tree : bc::vector<Tree, ipc::allocator<Tree>> {
    using vector::vector;
};

struct Others {
    using allocator_type = ipc::allocator<void>;
    explicit Others(const allocator_type &memory) : list(memory), deque(memory), flat(memory), hashed(memory) {}

    bc::list<string, ipc::allocator<string>> list;
    bc::deque<int, ipc::allocator<int>> deque;
    bc::flat_map<int, string, std::less<int>, ipc::allocator<std::pair<int, string>>> flat;
    boost::unordered_map<int, string, boost::hash<int>, std::equal_to<int>,
                         ipc::allocator<std::pair<const int, string>>>
        hashed;
};

// Some fit inside a string, and others do not.
static std::string word(int number) { return std::to_string(number) + std::string(number % 50, '.'); }

static void maker() {
    auto segment = open_segment();
    auto *fresh = segment.construct<std::size_t>("fresh")();
    *fresh = segment.get_free_memory();
    Index &index = *segment.construct<Index>("index")();
    Tree *tree = segment.construct<Tree>(ipc::anonymous_instance)();
    CHECK(tree->emplace_back().emplace_back().empty());
    segment.destroy_ptr(tree);
    Others &others = *segment.construct<Others>("others")();
    for (int number = 0; number < 500; number++) {
        const std::string text = word(number);
        index.try_emplace(string(word(number / 5).c_str(), index.get_allocator()))
            .first->second.emplace_back(text.c_str());
        others.list.emplace_back(text.c_str());
        others.deque.push_front(number);
        others.flat.emplace(-number, text.c_str());
        others.hashed.emplace(number, text.c_str());
    }
}

// Two openings cannot both be where the maker's was.
static void finder() {
    auto segment = open_segment(), second = open_segment();
    for (auto *each : {&segment, &second}) {
        const Index &index = *each->find<Index>("index").first;
        const Others &others = *each->find<Others>("others").first;
        auto listed = others.list.begin();
        for (int number = 0; number < 500; number++) {
            const std::string text = word(number);
            CHECK(index.find(word(number / 5).c_str())->second[number % 5] == text.c_str() &&
                  *listed++ == text.c_str());
            CHECK(others.flat.at(-number) == text.c_str() && others.hashed.at(number) == text.c_str());
            CHECK(others.deque[499 - number] == number);
        }
    }
    CHECK(segment.list()[1].type_name.size() <= 255 && pshm::type_name<Index>.size() > 255);
    CHECK(second.destroy<Index>("index") && segment.destroy<Others>("others"));
    CHECK(segment.get_free_memory() == *segment.find<std::size_t>("fresh").first);
}

MAIN(ROLE(maker), ROLE(finder))
