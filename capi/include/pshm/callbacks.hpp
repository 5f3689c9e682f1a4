// Closures as pshm.h's callbacks. Their exceptions are caught here, and thrown again once pshm has returned.
#ifndef PSHM_CALLBACKS_HPP
#define PSHM_CALLBACKS_HPP

#include <exception>
#include <list>
#include <mutex>
#include <utility>

#include "base.hpp"

namespace pshm::detail {

// Owns an endpoint's handlers, and their latest exception.
class handlers {
public:
    template <class Function>
    struct closure {
        Function function;
        handlers *owner;
    };

    // Keeps `function`, unless `install` throws. That is given the context for a function below.
    template <class Function, class Install>
    void add(Function function, Install install) {
        std::list<std::shared_ptr<void>> added;
        added.push_back(std::make_shared<closure<Function>>(closure<Function>{std::move(function), this}));
        install(added.back().get());
        std::lock_guard lock(mutex_);
        closures_.splice(closures_.end(), added);
    }

    template <class Function, class Message>
    static int deliver(const pshm_active_message *message, void *context) noexcept {
        return run<Function>(context, Message(message));
    }

    template <class Function>
    static int tell(int rank, int status, void *context) noexcept {
        return run<Function>(context, rank, status);
    }

    void rethrow() {
        std::lock_guard lock(mutex_);
        if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
    }

private:
    template <class Function, class... Arguments>
    static int run(void *context, Arguments... given) noexcept {
        auto &[function, owner] = *static_cast<closure<Function> *>(context);
        try {
            function(given...);
            return PSHM_OK;
        } catch (...) {
            std::lock_guard lock(owner->mutex_);
            owner->thrown_ = std::current_exception();
            return PSHM_ERR_HANDLER;
        }
    }

    std::mutex mutex_;
    std::list<std::shared_ptr<void>> closures_;
    std::exception_ptr thrown_;
};

// A wait's condition. An exception ends the wait.
template <class Function>
struct wait_condition {
    Function &is_done;
    std::exception_ptr thrown;

    static bool test(void *context) noexcept {
        auto &self = *static_cast<wait_condition *>(context);
        try {
            return static_cast<bool>(self.is_done());
        } catch (...) {
            self.thrown = std::current_exception();
            return true;
        }
    }
};

}  // namespace pshm::detail

#endif
