/* pshm: messaging, named objects and locks in shared memory. The manual is docs/c.md.
 *
 * A function that can fail returns PSHM_OK or an error number; pshm_last_error() says more.
 * Timeouts are nanoseconds, PSHM_NOW or PSHM_FOREVER.
 * NULL is checked for. Any other pointer must be valid, and a handle must not have been freed. */

#ifndef PSHM_H
#define PSHM_H

/* Written by cbindgen. To change it, edit capi/src/native and run the tests with UPDATE_HEADER=1. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A timeout: try once, run no handlers, and fail with PSHM_ERR_WOULD_BLOCK.
#define PSHM_NOW 0

// A timeout: wait for as long as it takes.
#define PSHM_FOREVER -1

// In place of a rank: none, or any.
#define PSHM_NO_RANK -1

// Success. Each error number is positive; `pshm_strerror` says what it means.
#define PSHM_OK 0

// A pointer that the call needs is NULL.
#define PSHM_ERR_NULL 1

#define PSHM_ERR_ARGUMENT 2

// A bug in pshm. The handle may be of no further use.
#define PSHM_ERR_PANIC 3

// A failure that has no number of its own.
#define PSHM_ERR_OTHER 4

#define PSHM_ERR_DIED 5

#define PSHM_ERR_LEFT 6

#define PSHM_ERR_TIMED_OUT 7

#define PSHM_ERR_WOULD_BLOCK 8

#define PSHM_ERR_JOIN_TIMED_OUT 9

#define PSHM_ERR_RANK_TAKEN 10

#define PSHM_ERR_DIFFERS 11

#define PSHM_ERR_PEER_FAILED 12

#define PSHM_ERR_ALL_GATHER 13

#define PSHM_ERR_SETTING 14

#define PSHM_ERR_DENIED 15

#define PSHM_ERR_NO_SUCH_RANK 16

#define PSHM_ERR_TOO_LARGE 17

#define PSHM_ERR_TOO_LONG 18

#define PSHM_ERR_PURGED 19

#define PSHM_ERR_NO_WINDOW 20

#define PSHM_ERR_OUTSIDE_WINDOW 21

#define PSHM_ERR_MISALIGNED 22

#define PSHM_ERR_HANDLER_TAKEN 23

#define PSHM_ERR_NO_HANDLER 24

#define PSHM_ERR_HANDLER 25

#define PSHM_ERR_IN_HANDLER 26

#define PSHM_ERR_MISUSE 27

#define PSHM_ERR_MISMATCH 28

#define PSHM_ERR_ABANDONED 29

#define PSHM_ERR_EXISTS 30

#define PSHM_ERR_NOT_FOUND 31

#define PSHM_ERR_NOT_A_STORE 32

#define PSHM_ERR_STORE_VERSION 33

#define PSHM_ERR_WRONG_TYPE 34

#define PSHM_ERR_STALE 35

#define PSHM_ERR_OUTSIDE_BLOCK 36

#define PSHM_ERR_OWNER_DIED 37

#define PSHM_ERR_PARTY_DIED 38

#define PSHM_ERR_CONFLICT 39

#define PSHM_ERR_NO_GPU 40

#define PSHM_ERR_GPU 41

#define PSHM_ERR_OUTSIDE_BUFFER 42

#define PSHM_ERR_NO_MEMORY 43

#define PSHM_ERR_DAMAGED 44

#define PSHM_ERR_FORKED 45

// A system call failed, and `errno` is set.
#define PSHM_ERR_OS 46

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// What an error number means, in a few words. The text is never NULL and is never freed.
const char *pshm_strerror(int error);

// The cause and remedy of this thread's last failure, or "". The text lasts until its next failure.
const char *pshm_last_error(void);

// The rank that this thread's last failure names, such as the one that died; or PSHM_NO_RANK.
int pshm_last_error_rank(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* PSHM_H */
