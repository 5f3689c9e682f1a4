// Jobs: joining, messages, collectives and windows.
#ifndef PSHM_JOB_HPP
#define PSHM_JOB_HPP

#include "base.hpp"

#endif
