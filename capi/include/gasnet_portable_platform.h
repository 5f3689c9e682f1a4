/* The PLATFORM_* macros alone. */
#include "pshm/gasnet/platform.h"
