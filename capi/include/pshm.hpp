// pshm for C++17: owning types over pshm.h, which throw pshm::error. The manual is docs/languages/c-jobs.md.
#ifndef PSHM_HPP
#define PSHM_HPP

#include "pshm/base.hpp"
#include "pshm/gpu.hpp"
#include "pshm/job.hpp"
#include "pshm/locks.hpp"
#include "pshm/store.hpp"

// Last, or -Wshadow would take the parameters of locks.hpp for the `arguments` of messages.hpp.
#include "pshm/channel.hpp"

#endif
