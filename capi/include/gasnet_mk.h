/* GASNet-EX's kinds of memory. Only the host's is offered, and gasnetex.h has that. */
#include "gasnetex.h"
