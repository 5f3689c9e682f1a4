// Boost.Interprocess's names over pshm's stores, in pshm::interprocess. The manual is docs/porting/boost.md.
#ifndef PSHM_INTERPROCESS_HPP
#define PSHM_INTERPROCESS_HPP

#include "interprocess/allocator.hpp"
#include "interprocess/locks.hpp"
#include "interprocess/managed.hpp"
#include "interprocess/message_queue.hpp"
#include "interprocess/named_locks.hpp"
#include "interprocess/offset_ptr.hpp"
#include "interprocess/region.hpp"
#include "interprocess/segment_manager.hpp"

#endif
