// Each of these types holds an address of one process, so none of these lines compiles.
#include <forward_list>
#include <map>
#include <pshm/interprocess.hpp>
#include <unordered_map>

namespace ipc = pshm::interprocess;
using entries = ipc::allocator<std::pair<const int, int>>;

struct Shape {
    virtual ~Shape();
};

void refused(ipc::managed_shared_memory &segment) {
    segment.construct<std::string>("")();
    segment.construct<std::pair<int, std::vector<int>>>("")();
    segment.construct<std::array<const char *, 2>>("")();
    segment.construct<Shape>("")();
    segment.construct<std::vector<bool, ipc::allocator<bool>>>("")();
    segment.construct<std::variant<int, std::string>>("")();
    segment.construct<std::shared_ptr<int>>("")();
    std::vector<std::string, ipc::allocator<std::string>>(segment.get_segment_manager()).resize(1);
    std::forward_list<int, ipc::allocator<int>>(segment.get_segment_manager()).push_front(1);
    std::unordered_map<int, int, std::hash<int>, std::equal_to<int>, entries>(
        entries(segment.get_segment_manager()))[1];
}
