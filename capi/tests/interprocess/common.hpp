// What the C++ programs here share.
#include <sys/wait.h>
#include <unistd.h>

#include <pshm/interprocess.hpp>

#include "../store/roles.h"

namespace ipc = pshm::interprocess;
using namespace std::chrono_literals;

inline ipc::managed_mapped_file open_segment() { return {ipc::open_or_create, path, SIZE}; }

template <class Body>
pid_t start_child(Body body) {
    const pid_t child = fork();
    if (child == 0) body(), _exit(0);
    return child;
}

inline void finish(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

template <class Exception, class Body>
bool throws(Body body) {
    try {
        body();
    } catch (const Exception &) {
        return true;
    }
    return false;
}
