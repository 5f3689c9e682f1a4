/* pshm: messaging, named objects and locks in shared memory. The manual is docs/languages/c-jobs.md.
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

// Which end to open. These two are a topic's.
#define PSHM_END_PUBLISHER 1

#define PSHM_END_SUBSCRIBER 2

// A work queue's.
#define PSHM_END_PRODUCER 3

#define PSHM_END_WORKER 4

// A service's.
#define PSHM_END_CLIENT 5

#define PSHM_END_SERVER 6

// The settings of a channel, for `pshm_channel_options_set`. docs/channels/using.md gives their meanings and defaults.
#define PSHM_CHANNEL_CAPACITY 1

#define PSHM_CHANNEL_MEMORY 2

#define PSHM_CHANNEL_ALIGN 3

#define PSHM_CHANNEL_HISTORY 4

// 0 or 1.
#define PSHM_CHANNEL_DROP_OLDEST 5

#define PSHM_CHANNEL_RETRIES 6

// The id of a Unix group whose users may join.
#define PSHM_CHANNEL_GROUP 7

// Nanoseconds, or PSHM_FOREVER.
#define PSHM_CHANNEL_OPEN_TIMEOUT 8

// In place of a rank: none.
#define PSHM_NO_RANK -1

// In place of a GPU's or a token's index: none.
#define PSHM_NO_INDEX -1

// What a request does: it waits in the priority queue.
#define PSHM_GPU_WAITING 1

// It waits in a token's FIFO.
#define PSHM_GPU_QUEUED 2

// It has a token.
#define PSHM_GPU_HOLDING 3

// It has a lease.
#define PSHM_GPU_LEASING 4

// A setting: how many tasks may use one GPU at a time. Default: 2.
#define PSHM_PARTITION_TOKENS_PER_GPU 1

// One of PSHM_MODE_*. Default: PSHM_MODE_IKGLP.
#define PSHM_PARTITION_MODE 2

// The m of the modes. Default: the CPUs that are online.
#define PSHM_PARTITION_CPUS 3

// 1 if a request joins the FIFO in which it would finish first, and not the shortest. Default: 0.
#define PSHM_PARTITION_AFFINITY 4

// 1 if one FIFO may hold any number of requests. Default: 0.
#define PSHM_PARTITION_RELAXED 5

// One of PSHM_COPY_*. Default: PSHM_COPY_IN_AND_OUT.
#define PSHM_PARTITION_COPY_ENGINES 6

// The order of engine locks: one of PSHM_ORDER_*. Default: PSHM_ORDER_FIFO.
#define PSHM_PARTITION_ENGINE_ORDER 7

// 1 if a migration joins both GPUs' queues in one step. Default: 0.
#define PSHM_PARTITION_GROUP_LOCKS 8

// With k tokens and m CPUs, the tokens' FIFOs hold m requests in all.
#define PSHM_MODE_IKGLP 0

// At least k in all, so that no token idles.
#define PSHM_MODE_WORK_CONSERVING 1

// Any number.
#define PSHM_MODE_KFMLP 2

// Only the holders.
#define PSHM_MODE_RGEM 3

// One engine serves every copy.
#define PSHM_COPY_ONE 0

// One serves copies in, and the other copies out.
#define PSHM_COPY_IN_AND_OUT 1

// One serves copies in and out, and the other migration.
#define PSHM_COPY_ONE_FOR_MIGRATION 2

#define PSHM_ORDER_FIFO 0

#define PSHM_ORDER_PRIORITY 1

// An engine to lock: for a kernel.
#define PSHM_ENGINE_EXECUTE 0

// For a copy to the GPU.
#define PSHM_ENGINE_COPY_IN 1

// For a copy from the GPU.
#define PSHM_ENGINE_COPY_OUT 2

// The most arguments of an active message.
#define PSHM_MAX_ARGS 16

// The longest Medium payload.
#define PSHM_MAX_PAYLOAD 65536

// In place of a barrier's id: none, which matches any.
#define PSHM_NO_BARRIER_ID -1

// A rank's status: it is a member, though it may be stopped or slow.
#define PSHM_RANK_ALIVE 0

// A rank's status: it called `pshm_leave`.
#define PSHM_RANK_LEFT 1

// A rank's status: its process ended, or called `exec`, without leaving.
#define PSHM_RANK_DIED 2

// Handler ids are below this. Requests and replies each have their own.
#define PSHM_MAX_HANDLERS 1024

// In place of a handler's id: the highest that is free.
#define PSHM_ANY_HANDLER -1

// The settings of a job, for `pshm_job_options_set`. docs/jobs/starting.md gives their meanings and defaults.
#define PSHM_JOB_RANK 1

#define PSHM_JOB_SIZE 2

#define PSHM_JOB_QUEUE_DEPTH 3

#define PSHM_JOB_QUEUE_MEMORY 4

#define PSHM_JOB_RECEIVE_LIMIT 5

#define PSHM_JOB_DIRECT_THRESHOLD 6

#define PSHM_JOB_COMMON_LEN 7

// 0 or 1.
#define PSHM_JOB_HUGE_PAGES 8

// Nanoseconds, or PSHM_FOREVER.
#define PSHM_JOB_JOIN_TIMEOUT 9

// The id of a Unix group whose users may join.
#define PSHM_JOB_GROUP 10

// The most ranks that `pshm_join_through` puts in one job.
#define PSHM_JOB_MAX_LOCAL_SIZE 11

// For `pshm_limit` only: the longest payload that travels in a queue itself.
#define PSHM_JOB_LONGEST_INLINE 12

// The most private memory for each sender's messages that have arrived before their receives.
#define PSHM_JOB_UNMATCHED_LIMIT 13

// The most ranks in a job.
#define PSHM_MAX_RANKS 1024

// In place of a rank: whichever.
#define PSHM_ANY_RANK -2

// The most dimensions that a strided put or get can have.
#define PSHM_MAX_DIMENSIONS 32

// In place of a window's owner: the job's common region.
#define PSHM_COMMON -3

// A flag of `pshm_window_create`: pages get memory as they are touched, and a shortage kills a process.
#define PSHM_WINDOW_SPARSE 1

// The operations of `pshm_atomic32` and `pshm_atomic64`. This one ignores its operand.
#define PSHM_ATOMIC_LOAD 0

#define PSHM_ATOMIC_SWAP 1

#define PSHM_ATOMIC_ADD 2

#define PSHM_ATOMIC_SUB 3

#define PSHM_ATOMIC_AND 4

#define PSHM_ATOMIC_OR 5

#define PSHM_ATOMIC_XOR 6

#define PSHM_ATOMIC_MIN 7

#define PSHM_ATOMIC_MAX 8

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

#define PSHM_ERR_OUT_OF_RANGE 21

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

#define PSHM_ERR_OWNER_DIED 36

#define PSHM_ERR_PARTY_DIED 37

#define PSHM_ERR_CONFLICT 38

#define PSHM_ERR_NO_GPU 39

#define PSHM_ERR_GPU 40

#define PSHM_ERR_NO_MEMORY 41

#define PSHM_ERR_DAMAGED 42

#define PSHM_ERR_FORKED 43

// A system call failed, and `errno` is set.
#define PSHM_ERR_OS 44

#define PSHM_ERR_REVOKED 45

#define PSHM_ERR_CANCELLED 46

// A call will get no further answer. `pshm_last_error_server_died` says why.
#define PSHM_ERR_UNANSWERED 47

#define PSHM_ERR_IN_USE 48

// A setting: the id of a Unix group. A new store is opened to it, and another user's that belongs to it is accepted.
#define PSHM_STORE_GROUP 1

// 1 if a new store lasts only until its last user has gone. Default: 0.
#define PSHM_STORE_TEMPORARY 2

// 1 if a new store's group may only read it. Default: 0.
#define PSHM_STORE_GROUP_ONLY_READS 3

// What a name stands for: a kind that a later release has added.
#define PSHM_KIND_UNKNOWN 0

#define PSHM_KIND_OBJECT 2

#define PSHM_KIND_ARRAY 3

#define PSHM_KIND_MUTEX 4

#define PSHM_KIND_MUTEXES 5

#define PSHM_KIND_CONDVAR 6

#define PSHM_KIND_BARRIER 7

#define PSHM_KIND_QUEUE 8

#define PSHM_KIND_PARTITION 9

#define PSHM_KIND_CHANNEL 10

#define PSHM_KIND_SEMAPHORE 11

#define PSHM_KIND_RWLOCK 12

#define PSHM_KIND_MESSAGE_QUEUE 13

// How to open a store or an object: create it, or fail with PSHM_ERR_EXISTS.
#define PSHM_CREATE 1

// Find it, whatever its size or length, or fail with PSHM_ERR_NOT_FOUND.
#define PSHM_OPEN 2

// Find it, or else create it. Of many that try at once, one creates it. An object must have the given length.
#define PSHM_OPEN_OR_CREATE 3

// As PSHM_OPEN, waiting for somebody to create it.
#define PSHM_WAIT_FOR 4

// In place of a colour: this member joins no team.
#define PSHM_NO_COLOUR -1

// The types of a built-in reduction. These eight are `uint8_t` to `int64_t`.
#define PSHM_NUMBER_U8 1

#define PSHM_NUMBER_U16 2

#define PSHM_NUMBER_U32 3

#define PSHM_NUMBER_U64 4

#define PSHM_NUMBER_I8 5

#define PSHM_NUMBER_I16 6

#define PSHM_NUMBER_I32 7

#define PSHM_NUMBER_I64 8

// IEEE 754 binary16.
#define PSHM_NUMBER_F16 9

// bfloat16.
#define PSHM_NUMBER_BF16 10

#define PSHM_NUMBER_F32 11

#define PSHM_NUMBER_F64 12

// The operators of a built-in reduction.
#define PSHM_REDUCE_SUM 1

#define PSHM_REDUCE_PRODUCT 2

#define PSHM_REDUCE_MIN 3

#define PSHM_REDUCE_MAX 4

// These three are bitwise, and for integers only.
#define PSHM_REDUCE_AND 5

#define PSHM_REDUCE_OR 6

#define PSHM_REDUCE_XOR 7

// One end of a channel, which any number of threads may use at once. The manual is docs/languages/c-channels.md.
// A call that is for another kind of end gives PSHM_ERR_MISUSE.
typedef struct pshm_channel pshm_channel;

// Settings and types for any number of ends. Where a call takes it, NULL means bytes, with nothing set.
typedef struct pshm_channel_options pshm_channel_options;

// Lets a mutex's holder wait until its value has changed.
typedef struct pshm_condvar pshm_condvar;

// An open GPU, which threads may share. It stays open for as long as anything that was made with it.
typedef struct pshm_device pshm_device;

// Bytes on a GPU. Each call returns once the GPU has finished. While one thread changes it, no other may use it.
typedef struct pshm_device_buffer pshm_device_buffer;

// The GPUs that this process can open. The manual is docs/languages/c-channels.md.
typedef struct pshm_devices pshm_devices;

// One rank of a job. Any number of threads may use it at once.
typedef struct pshm_endpoint pshm_endpoint;

// A descriptor that becomes readable on a message, on room after a refused send, when a rank goes, and on `pshm_wake`.
typedef struct pshm_events pshm_events;

// Settings for any number of joins. What is not set comes from the environment.
typedef struct pshm_job_options pshm_job_options;

// A share of one GPU in a partition's pool. It ends when it is freed, or its process dies.
typedef struct pshm_lease pshm_lease;

// Keeps an object, an array, a block, a named semaphore or a named reader-writer lock in place.
typedef struct pshm_memory pshm_memory;

// Messages of varying length, the highest priority first. Each passes wholly or not at all. A forked child may use it.
typedef struct pshm_message_queue pshm_message_queue;

// A lock that outlives its holder, and the value behind it. The thread that locks it unlocks it, by the same handle.
typedef struct pshm_mutex pshm_mutex;

// A fixed number of mutexes under one name.
typedef struct pshm_mutexes pshm_mutexes;

// One descriptor for `poll` or `epoll`, which stands for any number of sources.
typedef struct pshm_notifier pshm_notifier;

// A send, a receive or a collective that has been started. One thread at a time may use the handle.
//
// A call whose last parameter is `operation` blocks if that is NULL. Otherwise it starts, and stores a handle there.
// Its buffers are pshm's until a test, a wait or a cancel has told of its end, or until the handle has been freed.
typedef struct pshm_operation pshm_operation;

// Some GPUs, and the tasks that share them. Threads may share it. A GPU is an index into its names.
typedef struct pshm_partition pshm_partition;

// How to create a partition.
typedef struct pshm_partition_options pshm_partition_options;

// Keeps host memory pinned, for all of this process's GPUs, until it is freed.
typedef struct pshm_pin pshm_pin;

// Values in order, for any number of senders and receivers. Each passes wholly or not at all.
typedef struct pshm_queue pshm_queue;

// An opening that cannot write or lock. Pointers from it last until it is freed, and writing to them raises SIGSEGV.
// It does not keep an object that others destroy from being overwritten. A forked child may use it too.
typedef struct pshm_read_only_store pshm_read_only_store;

// Page-aligned bytes that one rank owns at a time.
typedef struct pshm_shared_buffer pshm_shared_buffer;

// An open store. It and all handles that come from it may be shared by threads, and freed in any order.
// A forked child shares the memory behind pointers from them, but can make no call with them: open the store again.
typedef struct pshm_store pshm_store;

// Lets a fixed number of threads or processes wait for each other. A process takes part from its first wait
// until it frees its handles. If it ends before that, waits fail with PSHM_ERR_PARTY_DIED until a reset.
typedef struct pshm_store_barrier pshm_store_barrier;

// A store's group and lifetime. Where a call takes it, NULL means private, and lasting until it is removed.
typedef struct pshm_store_options pshm_store_options;

// A CUDA stream, or a simulated one. Threads may share it.
typedef struct pshm_stream pshm_stream;

// Has one token, or several that it acquired together, and under them at most one engine lock.
// One thread uses it at a time.
typedef struct pshm_task pshm_task;

// Some ranks of a job, numbered from 0, with messages and collectives of their own. The manual is docs/languages/c-jobs.md.
// Arguments and results count ranks in the team, and `pshm_last_error_rank` in the job.
typedef struct pshm_team pshm_team;

// A received sample or answer, or a request, which is a call that a server has taken. Its bytes are lent until it is
// released, on any thread. To move it, copy it and use only the copy.
typedef struct pshm_sample {
  // Aligned to at least 64. NULL if the sample is empty, as one of zeros is, but not for a sample of 0 bytes.
  const void *data;
  // In bytes.
  size_t len;
  // In a channel on a GPU, its bytes there. `data` and `len` are then its header's.
  size_t gpu_len;
  // In a topic that drops, how many samples this subscriber has lost just before this one.
  uint64_t lost_before;
  // In a work queue, how many workers have died or failed with it.
  uint32_t retries;
  // For a later release.
  uint32_t reserved[5];
  // pshm's own.
  uint64_t opaque[12];
} pshm_sample;

// A sample to fill in place, and then to publish or discard. To move it, copy it and use only the copy.
typedef struct pshm_loan {
  // It starts with old bytes. NULL if the loan is empty, as one of zeros is.
  void *data;
  // In bytes. Only `pshm_loan_truncate` may change it.
  size_t len;
  // In a channel on a GPU, its bytes there. `data` and `len` are then its header's.
  size_t gpu_len;
  // For a later release.
  uint64_t reserved[2];
  // pshm's own.
  uint64_t opaque[12];
} pshm_loan;

// A client's call, for one thread at a time, until `pshm_call_release`. To move it, copy it and use only the copy.
typedef struct pshm_call {
  // False if it is empty, as one of zeros is. It stays true after the last answer.
  bool is_started;
  // pshm's own.
  uint64_t opaque[11];
} pshm_call;

// A type's identity, which all who open an object must agree on. Rust's numbers are called "u8" to "f64".
typedef struct pshm_type {
  // Up to 255 bytes of UTF-8.
  const char *name;
  size_t size;
  // A power of two of up to 4,096 that divides the size.
  size_t alignment;
  // Zeros, for a later release.
  uint64_t reserved[2];
} pshm_type;

// Something to wait for. Set one field and leave the others zero, as in `{.channel = subscriber}`.
typedef struct pshm_source {
  // One that receives is ready while a sample or a request is there. One that sends is, unless its last loan had to
  // wait and still would.
  const struct pshm_channel *channel;
  // It is ready once it has an answer, or has ended.
  const struct pshm_call *call;
  // It is ready when its `pshm_events` would be readable.
  const struct pshm_endpoint *endpoint;
  // Zeros, for a later release.
  uint64_t reserved[2];
} pshm_source;

// Names a device buffer to other processes. It is plain data, to send in a message.
typedef struct pshm_ipc_handle {
  uint64_t opaque[9];
} pshm_ipc_handle;

// A request in a partition. A later release may add fields at the end.
typedef struct pshm_gpu_request {
  // Its task's label.
  const char *label;
  // Its process, in that process's own PID namespace.
  uint32_t pid;
  // One of PSHM_GPU_*.
  int state;
  // Or PSHM_NO_INDEX.
  int gpu;
  // Or PSHM_NO_INDEX.
  int token;
} pshm_gpu_request;

// Is shown one request, whose label lasts until it returns. No lock is held. Returning false ends the list.
typedef bool (*pshm_gpu_request_visitor)(const struct pshm_gpu_request *request, void *context);

// A token, as it was granted.
typedef struct pshm_gpu_grant {
  int gpu;
  // Which of the partition's tokens it is.
  int token;
  // The GPU of the task's last token if that was another, or PSHM_NO_INDEX.
  int moved_from;
  // The last holder died with it, and may have left the GPU in use.
  bool last_holder_died;
  // Zeros, for a later release.
  uint64_t reserved[4];
} pshm_gpu_grant;

// A request or a reply, valid until its handler returns. Later releases may add fields.
typedef struct pshm_active_message {
  // The rank that sent it.
  int source;
  // Whether the payload has landed in this rank's window, where it stays.
  bool is_long;
  const uint32_t *args;
  size_t arg_count;
  // Unless it is Long, aligned to 8.
  const void *payload;
  size_t len;
  // Where in the window a Long payload starts.
  size_t offset;
} pshm_active_message;

// A received plain message, whose bytes are lent until `pshm_message_release`. Release only one copy of it.
typedef struct pshm_message {
  // The rank that sent it, in the team through which it was received.
  int source;
  // Aligned to 8. NULL if it holds no message.
  const void *payload;
  size_t len;
  // 0, unless `pshm_team_send` gave it another.
  uint64_t tag;
  // For a later release.
  uint64_t reserved[1];
  // pshm's own.
  uint64_t opaque[13];
} pshm_message;

// Returns PSHM_OK, or anything else to make the call that ran it fail with PSHM_ERR_HANDLER.
// It must not wait, poll, throw or `longjmp`.
typedef int (*pshm_handler)(const struct pshm_active_message *message, void *context);

// As `pshm_handler`, for a rank whose status has become PSHM_RANK_LEFT or PSHM_RANK_DIED.
typedef int (*pshm_departure_handler)(int rank, int status, void *context);

// Puts every global rank's `len` bytes in `all`, in the order of their ranks, and returns 0.
typedef int (*pshm_all_gather)(const void *mine, void *all, size_t len, void *context);

// `count` elements, and the bytes from the start of one to that of the next: in the window, and in the caller's data.
typedef struct pshm_dimension {
  size_t count;
  ptrdiff_t shared_stride;
  ptrdiff_t local_stride;
} pshm_dimension;

// Says whether a wait is over. It must not throw or `longjmp`.
typedef bool (*pshm_wait_condition)(void *context);

// A named object. A later release may add fields at the end.
typedef struct pshm_listing {
  const char *name;
  // One of PSHM_KIND_*.
  int kind;
  const char *type_name;
  // Its elements, mutexes, parties or places in a queue; otherwise 1.
  size_t len;
  // The size of its data.
  size_t bytes;
} pshm_listing;

// Is shown one object, whose strings last until it returns. No lock is held. Returning false ends the list.
typedef bool (*pshm_listing_visitor)(const struct pshm_listing *listing, void *context);

// Tests a mutex's value while the lock is held. It must not lock or unlock that mutex.
typedef bool (*pshm_condvar_condition)(void *value, void *context);

// A mutex that lies anywhere in a store's memory, as do the four types below. Zeros are an unlocked one, and none needs
// destroying. They work in a forked child too. The thread that locks one unlocks it.
typedef struct pshm_embedded_mutex {
  uint64_t words[3];
} pshm_embedded_mutex;

// A mutex that its holder may lock again, and unlocks as often.
typedef struct pshm_embedded_recursive_mutex {
  uint64_t words[4];
} pshm_embedded_recursive_mutex;

// A lock for one writer or any number of readers. A writer that waits keeps new readers out.
typedef struct pshm_rwlock {
  uint64_t words[16];
} pshm_rwlock;

// A count of up to 2^31 - 1, which no death changes. Zeros are a count of 0.
typedef struct pshm_semaphore {
  uint64_t word;
} pshm_semaphore;

// A condition variable.
typedef struct pshm_embedded_condvar {
  uint64_t word;
} pshm_embedded_condvar;

// Gives up the lock that goes with a condition. Returning false ends the wait with PSHM_ERR_ARGUMENT.
typedef bool (*pshm_unlocker)(void *context);

// Sets one zeroed value of a new object, while others who open it wait. NULL leaves the zeros.
// If it returns false, nothing is created and the call fails with PSHM_ERR_ARGUMENT.
typedef bool (*pshm_initializer)(void *value, size_t index, void *context);

// Names an unnamed block. It is plain data, to be stored or sent; its type's name is "pshm::BlockId".
typedef struct pshm_block_id {
  uint64_t words[2];
} pshm_block_id;

// The messages that a receive accepts. Leave what is not needed zero, as in `{.source = 2, .tag = 7}`.
typedef struct pshm_pattern {
  // A rank, or PSHM_ANY_RANK.
  int source;
  uint64_t tag;
  // The bits in which a message's tag may differ from `tag`. UINT64_MAX accepts any tag.
  uint64_t ignored_bits;
  // In place of `source`: any of `source_count` ranks. The others' deaths do not end the receive.
  const int *sources;
  size_t source_count;
  // For a later release. It must be zero.
  uint64_t reserved;
} pshm_pattern;

// What a message is, apart from its bytes.
typedef struct pshm_receipt {
  // Its sender's rank in the team; or PSHM_NO_RANK, if there is no message to describe.
  int source;
  uint64_t tag;
  size_t len;
  // For a later release.
  uint64_t reserved;
} pshm_receipt;

// Combines each of the `count` values of `so_far` with the one of `next`, which comes from a higher rank.
// It runs on any thread that polls, tests or waits. It must not wait, poll, throw or `longjmp`.
typedef void (*pshm_fold)(void *so_far, const void *next, size_t count, void *context);

// How a reduction combines values. Set `type` and `op`, or else `fold` and `size`, and leave the rest zero.
typedef struct pshm_reduction {
  // One of PSHM_NUMBER_*.
  int type;
  // One of PSHM_REDUCE_*.
  int op;
  pshm_fold fold;
  // The bytes in one of `fold`'s values, from 1 to 512.
  size_t size;
  void *context;
  // For a later release. It must be zero.
  uint64_t reserved;
} pshm_reduction;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// As `pshm_channel_loan`, for an answer. It also waits while the client has too many unread answers.
int pshm_answer_loan(const struct pshm_sample *request, size_t len, int64_t timeout, struct pshm_loan *loan);

// Gives one of this server's loans as the answer, or as one more part, and empties it. A failure discards the loan.
// An answer to a client that has gone is dropped.
int pshm_answer_publish(const struct pshm_sample *request, struct pshm_loan *loan);

// Borrows, copies and publishes an answer.
int pshm_answer_send(const struct pshm_sample *request, const void *data, size_t len, int64_t timeout);

// Says that the answer is complete. It releases the request, and empties it.
int pshm_answer_finish(struct pshm_sample *request);

// Whether the client has released its call, or died; or true for NULL, and for what is not a request.
bool pshm_answer_is_abandoned(const struct pshm_sample *request);

// Calls with a copy of `data`, and gives the first answer. A failure abandons the call, and leaves `answer` empty.
int pshm_channel_call(const struct pshm_channel *client,
                      const void *data,
                      size_t len,
                      int64_t timeout,
                      struct pshm_sample *answer);

// Takes the next answer, or fails with PSHM_ERR_UNANSWERED if none will come. A failure leaves `answer` empty.
int pshm_call_recv(struct pshm_call *call, int64_t timeout, struct pshm_sample *answer);

// As `pshm_call_recv`, but after the last part of a finished answer it succeeds, and leaves `answer` empty.
int pshm_call_next_part(struct pshm_call *call, int64_t timeout, struct pshm_sample *answer);

// Empties a call, which abandons it if it has not ended. The answers that it has given stay valid.
// It does nothing for an empty one or NULL.
void pshm_call_release(struct pshm_call *call);

// Opens one of PSHM_END_* of a channel that goes with its last member. The first member creates it.
// A name has up to 80 bytes. One with a `/` is the path of a socket. `options` may be NULL.
int pshm_channel_open(int end,
                      const char *name,
                      const struct pshm_channel_options *options,
                      struct pshm_channel **channel);

// As `pshm_channel_open`, in a store, which keeps the channel and its samples until `pshm_store_destroy`.
int pshm_channel_open_in_store(const struct pshm_store *store,
                               int end,
                               const char *name,
                               const struct pshm_channel_options *options,
                               struct pshm_channel **channel);

// Frees an end that no other thread is using, or does nothing for NULL. Its samples, loans and calls stay valid, and
// keep it a member.
void pshm_channel_free(struct pshm_channel *channel);

// Keeps the samples in this GPU's memory. The channel's types are then those of a header on the host, of up to 256 bytes.
int pshm_channel_options_set_gpu(struct pshm_channel_options *options,
                                 const struct pshm_device *device);

// As `pshm_channel_options_set_gpu`, on whichever of these the channel is. A new one is on the first.
int pshm_channel_options_set_any_gpu(struct pshm_channel_options *options, const struct pshm_devices *devices);

// The channel's GPU, as a new handle.
int pshm_channel_device(const struct pshm_channel *channel, struct pshm_device **device);

// As `pshm_channel_loan`, for `gpu_len` bytes on the GPU, and a header. A slice has 256 bytes until it is truncated.
int pshm_channel_loan_gpu(const struct pshm_channel *channel, size_t gpu_len, int64_t timeout, struct pshm_loan *loan);

// As `pshm_channel_loan_gpu`, for an answer.
int pshm_answer_loan_gpu(const struct pshm_sample *request, size_t gpu_len, int64_t timeout, struct pshm_loan *loan);

// Gives a loan's `address` on the GPU, for work on `stream`; or NULL if that is simulated. Publishing or discarding it then
// takes effect after all the work that the stream has by that time. It can be used on several streams.
int pshm_loan_gpu(struct pshm_loan *loan,
                  const struct pshm_stream *stream,
                  void **address);

// As `pshm_loan_gpu`, for a sample, an answer or a request, which kernels must only read. Releasing and finishing are ordered.
int pshm_sample_gpu(const struct pshm_sample *sample,
                    const struct pshm_stream *stream,
                    const void **address);

// Uses a loan on `stream`, to queue setting all of its bytes on the GPU. It returns at once.
int pshm_loan_gpu_fill(struct pshm_loan *loan, const struct pshm_stream *stream, uint8_t value);

// Uses a loan on `stream`, to copy to the GPU after the stream's work so far. It waits for that.
int pshm_loan_gpu_write(struct pshm_loan *loan,
                        const struct pshm_stream *stream,
                        size_t offset,
                        const void *data,
                        size_t len);

// Uses a sample on `stream`, to copy from the GPU after the stream's work so far. It waits for that.
int pshm_sample_gpu_read(const struct pshm_sample *sample,
                         const struct pshm_stream *stream,
                         size_t offset,
                         void *data,
                         size_t len);

// Keeps the first `len` bytes of a slice, if it has more. They must be a whole number of its values.
int pshm_loan_truncate(struct pshm_loan *loan, size_t len);

// Gives a loan back unpublished, and empties it. It does nothing for an empty one or NULL.
void pshm_loan_discard(struct pshm_loan *loan);

// Makes options with nothing set.
int pshm_channel_options_new(struct pshm_channel_options **options);

// Frees options, or does nothing for NULL.
void pshm_channel_options_free(struct pshm_channel_options *options);

// Sets one of PSHM_CHANNEL_*. Opening checks its range, and that it suits the kind of channel.
int pshm_channel_options_set(struct pshm_channel_options *options, int setting, int64_t value);

// Says that each sample, or each call of a service, is one value of a type, or with `is_slice` any number of them.
// The default is a slice of "u8". The type is copied.
int pshm_channel_options_set_type(struct pshm_channel_options *options,
                                  const struct pshm_type *value_type,
                                  bool is_slice);

// As `pshm_channel_options_set_type`, for a service's answers.
int pshm_channel_options_set_answer_type(struct pshm_channel_options *options,
                                         const struct pshm_type *value_type,
                                         bool is_slice);

// Takes a subscriber's or a worker's next sample, or a server's next request. A failure leaves `sample` empty.
int pshm_channel_recv(const struct pshm_channel *channel, int64_t timeout, struct pshm_sample *sample);

// Waits for one request, and takes those that are there with it, up to `most` in all. It writes only the first
// `count` of `requests`, and that is 0 after a failure.
int pshm_channel_recv_batch(const struct pshm_channel *server,
                            struct pshm_sample *requests,
                            size_t most,
                            int64_t timeout,
                            size_t *count);

// Counts the samples that this subscriber has lost, or those of a worker's queue that have run out of retries.
int pshm_channel_lost(const struct pshm_channel *channel, uint64_t *count);

// Releases a sample, and empties it. It does nothing for an empty one or NULL.
// In a work queue this says that the work is done. For a request it says that the answer will stay unfinished.
void pshm_sample_release(struct pshm_sample *sample);

// As `pshm_sample_release`, but a work queue retries the sample, as if its worker had died.
void pshm_sample_fail(struct pshm_sample *sample);

// Borrows `len` bytes for a publisher, a producer or a client. They must be one value of the channel's type, or a
// whole number for a slice. It waits while the backlog or the memory is full. A failure leaves `loan` empty.
int pshm_channel_loan(const struct pshm_channel *channel, size_t len, int64_t timeout, struct pshm_loan *loan);

// Publishes one of this end's loans, and empties it. It never waits. A failure discards the loan.
// A client's `call` gets the call that this starts, or is left empty by a failure. For other ends it must be NULL.
int pshm_channel_publish(const struct pshm_channel *channel, struct pshm_loan *loan, struct pshm_call *call);

// Borrows, copies and publishes. `call` is as for `pshm_channel_publish`.
int pshm_channel_send(const struct pshm_channel *channel,
                      const void *data,
                      size_t len,
                      int64_t timeout,
                      struct pshm_call *call);

// The most bytes that a sample, a call or one answer can have; or 0 for a subscriber, a worker or NULL.
size_t pshm_channel_largest(const struct pshm_channel *channel);

// Counts a publisher's subscribers, a producer's workers or a client's servers.
int pshm_channel_receivers(const struct pshm_channel *channel, size_t *count);

// Waits until `pshm_channel_receivers` would give at least `count`.
int pshm_channel_wait_for_receivers(const struct pshm_channel *channel, size_t count, int64_t timeout);

// Waits until one of `count` sources is ready, and gives its `index`. Use that one with PSHM_NOW, since it may have
// nothing after all. Sources that stay ready take turns. It runs no handlers.
int pshm_channel_wait_any(const struct pshm_source *sources, size_t count, int64_t timeout, size_t *index);

// Makes a notifier that watches nothing yet.
int pshm_notifier_open(struct pshm_notifier **notifier);

// The descriptor, to watch but not to read or close; or -1 for NULL.
int pshm_notifier_fd(const struct pshm_notifier *notifier);

// As `pshm_channel_wait_any` with PSHM_NOW. Call it at first, and whenever the descriptor is readable.
// If a source is ready, the descriptor becomes readable anew. After PSHM_ERR_WOULD_BLOCK it is quiet until one of
// these sources may be. The notifier keeps no pointer to them.
int pshm_notifier_watch(const struct pshm_notifier *notifier,
                        const struct pshm_source *sources,
                        size_t count,
                        size_t *index);

// Closes the descriptor, or does nothing for NULL.
void pshm_notifier_free(struct pshm_notifier *notifier);

// Those that NVIDIA's driver shows. It fails with PSHM_ERR_NO_GPU unless pshm was built with FEATURES=cuda.
int pshm_devices_cuda(struct pshm_devices **devices);

// From 1 to 64 simulated GPUs, which keep their bytes in host memory.
int pshm_devices_simulated(size_t count, struct pshm_devices **devices);

void pshm_devices_free(struct pshm_devices *devices);

// How many there are; or 0 for NULL.
int pshm_devices_count(const struct pshm_devices *devices);

// A GPU's UUID, or "simulated-0" and so on, which lasts as long as the handle; or NULL if there is no such GPU.
const char *pshm_devices_name(const struct pshm_devices *devices, int ordinal);

// Opens a GPU by its name, or by its ordinal in this process, such as "0".
int pshm_device_open(const struct pshm_devices *devices, const char *name, struct pshm_device **device);

void pshm_device_free(struct pshm_device *device);

// Its name, which lasts as long as the handle; or NULL for NULL.
const char *pshm_device_name(const struct pshm_device *device);

// Its number in this process, for cudaSetDevice; or -1 for NULL.
int pshm_device_ordinal(const struct pshm_device *device);

// Makes threads spin, not sleep, until the GPU has finished.
int pshm_device_set_spinning(const struct pshm_device *device, bool spins);

// Lets it copy from `peer` without passing through host memory. `is_enabled`, which may be NULL, says whether the two can.
int pshm_device_enable_peer_access(const struct pshm_device *device,
                                   const struct pshm_device *peer,
                                   bool *is_enabled);

// Allocates `len` zeroed bytes.
int pshm_device_buffer_new(const struct pshm_device *device, size_t len, struct pshm_device_buffer **buffer);

void pshm_device_buffer_free(struct pshm_device_buffer *buffer);

// Its size in bytes; or 0 for NULL.
size_t pshm_device_buffer_len(const struct pshm_device_buffer *buffer);

// Its address in the GPU's primary context, until it is resized; or NULL if it is simulated or empty.
void *pshm_device_buffer_address(const struct pshm_device_buffer *buffer);

// Copies from the host.
int pshm_device_buffer_write(struct pshm_device_buffer *buffer, size_t offset, const void *data, size_t len);

// Copies to the host.
int pshm_device_buffer_read(const struct pshm_device_buffer *buffer, size_t offset, void *data, size_t len);

// Copies a range of `source`, which is another buffer and may be on another GPU, to the same range of `buffer`.
int pshm_device_buffer_copy(struct pshm_device_buffer *buffer,
                            const struct pshm_device_buffer *source,
                            size_t offset,
                            size_t len);

// Moves to new memory, keeping the bytes that fit and zeroing the rest. After a failure it is as it was.
int pshm_device_buffer_resize(struct pshm_device_buffer *buffer, size_t len);

// Lends it to other processes. Do not free or resize it until they have freed what they imported.
int pshm_device_buffer_export(const struct pshm_device_buffer *buffer, struct pshm_ipc_handle *handle);

// Opens a buffer that another process has exported, and keeps. Both then see the same bytes.
int pshm_device_buffer_import(const struct pshm_device *device,
                              const struct pshm_ipc_handle *handle,
                              struct pshm_device_buffer **buffer);

// Pins the program's own memory, a window, a shared buffer or a store's data, which must stay until the pin is freed.
// It fails for a part that is pinned already, is read-only, or lies in a file on disk. For samples, see `pshm_channel_pin`.
int pshm_device_pin(const struct pshm_device *device,
                    void *data,
                    size_t len,
                    struct pshm_pin **pin);

// Pins all the memory of a channel on the host, through any of its ends, which may be freed first.
int pshm_channel_pin(const struct pshm_channel *channel, const struct pshm_device *device, struct pshm_pin **pin);

// Unpins. Copies to and from the memory must have ended.
void pshm_pin_free(struct pshm_pin *pin);

// A new stream. With CUDA it does not wait for the default stream.
int pshm_stream_new(const struct pshm_device *device, struct pshm_stream **stream);

// One of the program's own: a cudaStream_t or CUstream of this GPU's primary context. NULL is the default stream.
// Keep that until this handle is freed, and the samples that were used on it are published or released.
int pshm_stream_adopt(const struct pshm_device *device, void *cuda_stream, struct pshm_stream **stream);

// Samples that were used on it stay ordered after it.
void pshm_stream_free(struct pshm_stream *stream);

// Its cudaStream_t; or NULL if it is simulated.
void *pshm_stream_raw(const struct pshm_stream *stream);

// Queues a kernel that keeps the GPU busy for that long, and returns at once.
int pshm_stream_start_kernel(const struct pshm_stream *stream, int64_t nanoseconds);

// Waits for its work so far, and until the samples that wait for that have been published or released.
int pshm_stream_synchronize(const struct pshm_stream *stream);

// What an error number means, in a few words. The text is never NULL and is never freed.
const char *pshm_strerror(int error);

// The cause and remedy of this thread's last failure, or "". The text lasts until its next failure.
const char *pshm_last_error(void);

// The rank that this thread's last failure names, such as the one that died; or PSHM_NO_RANK.
int pshm_last_error_rank(void);

// Whether this thread's last failure is a PSHM_ERR_UNANSWERED whose server died with the call. If the server released
// or finished it instead, this is false.
bool pshm_last_error_server_died(void);

// Finds the partition of this name, or creates it if the options give its GPUs. `options` may be NULL.
// Settings that are left out are adopted; one that differs from the creator's is PSHM_ERR_CONFLICT.
int pshm_partition_open(const struct pshm_store *store,
                        const char *name,
                        const struct pshm_partition_options *options,
                        int64_t timeout,
                        struct pshm_partition **partition);

// Its tasks and leases stay valid.
void pshm_partition_free(struct pshm_partition *partition);

// Its number of GPUs; or 0 for NULL.
int pshm_partition_gpu_count(const struct pshm_partition *partition);

// How many tasks may use one GPU at a time; or 0 for NULL.
int pshm_partition_tokens_per_gpu(const struct pshm_partition *partition);

// A GPU's name, which lasts as long as the handle.
int pshm_partition_gpu_name(const struct pshm_partition *partition, int gpu, const char **name);

// Shows `visit` each request: holders and leases first, and then the others in the order of their service.
int pshm_partition_requests(const struct pshm_partition *partition,
                            pshm_gpu_request_visitor visit,
                            void *context,
                            int64_t timeout);

// Leases the first GPU from `preferred` on that has the fewest leases. Leases never wait for each other.
int pshm_partition_lease(const struct pshm_partition *partition,
                         int preferred,
                         int64_t timeout,
                         int *gpu,
                         struct pshm_lease **lease);

void pshm_lease_free(struct pshm_lease *lease);

int pshm_partition_options_new(struct pshm_partition_options **options);

void pshm_partition_options_free(struct pshm_partition_options *options);

// Its 1 to 64 GPUs, by names of up to 64 bytes. UUIDs are best, since ordinals differ between processes.
int pshm_partition_options_set_gpus(struct pshm_partition_options *options, const char *const *names, size_t count);

// Gives one of PSHM_PARTITION_* a value.
int pshm_partition_options_set(struct pshm_partition_options *options, int setting, int64_t value);

// A new task of level 0. The first 64 bytes of its label show in the partition's requests.
int pshm_task_new(const struct pshm_partition *partition, const char *label, struct pshm_task **task);

// Gives up its engine lock and its tokens, if it has them.
void pshm_task_free(struct pshm_task *task);

// Sets the priority of its later requests, and of their engine locks. Larger is more urgent.
int pshm_task_set_level(struct pshm_task *task, int32_t level);

// As pshm_task_set_level, with a deadline that lies `nanoseconds` ahead, or has passed if that is negative.
// Earlier is more urgent, and any deadline is more urgent than any level. It ends no wait.
int pshm_task_set_deadline(struct pshm_task *task, int64_t nanoseconds);

// Waits for a token. A request that times out leaves the queues.
int pshm_task_acquire(struct pshm_task *task, int64_t timeout, struct pshm_gpu_grant *grant);

// Waits for a token on each of `count` different GPUs, all at once, and fills `count` grants in the order of their GPUs.
// Requests that are behind it by priority and arrival wait for it.
int pshm_task_acquire_several(struct pshm_task *task,
                              size_t count,
                              int64_t timeout,
                              struct pshm_gpu_grant *grants);

// Hands its tokens to the next requests, and gives up its engine lock if it has one.
int pshm_task_release(struct pshm_task *task);

// Waits for one of PSHM_ENGINE_* on its token's GPU, or on the first of several. Hold it until the GPU has finished.
int pshm_task_lock(struct pshm_task *task, int engine, int64_t timeout);

// As `pshm_task_lock`, on one of the GPUs that it has acquired together.
int pshm_task_lock_on(struct pshm_task *task, int gpu, int engine, int64_t timeout);

// Waits for the copy engines that a copy from another GPU to its token's needs on both.
int pshm_task_lock_migration(struct pshm_task *task, int from_gpu, int64_t timeout);

// Gives up its engine lock, or a migration's two.
int pshm_task_unlock(struct pshm_task *task);

// Sends a Short or Medium request for rank `to`'s handler `id`, running handlers while it waits for room.
int pshm_request(const struct pshm_endpoint *endpoint,
                 int to,
                 int id,
                 const uint32_t *args,
                 size_t arg_count,
                 const void *payload,
                 size_t len,
                 int64_t timeout);

// As `pshm_request`, with a payload of any length that lands at `offset` in the target's window.
int pshm_request_long(const struct pshm_endpoint *endpoint,
                      int to,
                      int id,
                      const uint32_t *args,
                      size_t arg_count,
                      const void *payload,
                      size_t len,
                      size_t offset,
                      int64_t timeout);

// Answers a request, once and inside its handler. It never waits. If the source has gone, the reply is dropped.
int pshm_reply(const struct pshm_active_message *request,
               int id,
               const uint32_t *args,
               size_t arg_count,
               const void *payload,
               size_t len);

// As `pshm_reply`, with a payload of any length that lands at `offset` in the source's window.
int pshm_reply_long(const struct pshm_active_message *request,
                    int id,
                    const uint32_t *args,
                    size_t arg_count,
                    const void *payload,
                    size_t len,
                    size_t offset);

// Creates `len` zeroed bytes that can be sent without a copy.
int pshm_shared_buffer_create(const struct pshm_endpoint *endpoint, size_t len, struct pshm_shared_buffer **buffer);

// Its address, valid until it is sent or freed.
int pshm_shared_buffer_data(struct pshm_shared_buffer *buffer, void **data);

// Its length; or 0 for NULL.
size_t pshm_shared_buffer_len(const struct pshm_shared_buffer *buffer);

// Frees a buffer, or does nothing for NULL.
void pshm_shared_buffer_free(struct pshm_shared_buffer *buffer);

// Sends `*buffer` as a plain message, and sets it to NULL. After a failure it is still the caller's.
int pshm_send_shared_buffer(const struct pshm_endpoint *endpoint,
                            int to,
                            struct pshm_shared_buffer **buffer,
                            int64_t timeout);

// Takes the shared buffer that a message is, and empties the message. For any other message, it gives NULL.
int pshm_message_take_buffer(struct pshm_message *message, struct pshm_shared_buffer **buffer);

// Waits until every rank has called it. After a time-out or a handler's failure, calling again goes on waiting.
int pshm_job_barrier(const struct pshm_endpoint *endpoint, int64_t timeout);

// Arrives at a barrier without waiting. `id` is PSHM_NO_BARRIER_ID, or 32 bits that the other ranks' must match.
int pshm_job_barrier_notify(const struct pshm_endpoint *endpoint, int64_t id);

// Waits for the barrier that `pshm_job_barrier_notify` opened. `id` gets its id, and may be NULL.
int pshm_job_barrier_wait(const struct pshm_endpoint *endpoint, int64_t timeout, int64_t *id);

// Copies `root`'s `data` to every other rank's. A time-out ends the job's collectives.
int pshm_job_broadcast(const struct pshm_endpoint *endpoint, int root, void *data, size_t len, int64_t timeout);

// Gathers every rank's `len` bytes into `all`, which has room for them and may contain `mine`.
// A time-out ends the job's collectives.
int pshm_job_exchange(const struct pshm_endpoint *endpoint, const void *mine, void *all, size_t len, int64_t timeout);

// Joins a job, and returns when all its ranks have. `options` may be NULL.
int pshm_join(const struct pshm_job_options *options, struct pshm_endpoint **endpoint);

// Frees an endpoint that no other thread is using, or does nothing for NULL.
// The rank leaves once its messages, teams, operations and event descriptors have been released too.
// It fails, and frees nothing, inside a handler or a wait's condition.
int pshm_leave(struct pshm_endpoint *endpoint);

// Leaves the job, and joins a new one of the same name, with the same rank, settings and handlers. All survivors call
// it, while the newcomers call `pshm_join`. `*endpoint` keeps its value, and no other thread may be using it.
// It gives PSHM_ERR_MISUSE, and does nothing, inside a handler or a wait's condition, or while the endpoint has
// messages, teams, operations or event descriptors. Any other failure frees the endpoint, and sets `*endpoint` to
// NULL.
int pshm_rejoin(struct pshm_endpoint **endpoint);

// Whether `pshm run --restart` has started this process in place of one that failed.
bool pshm_is_restart(void);

// This endpoint's rank, from 0; or PSHM_NO_RANK for NULL.
int pshm_rank(const struct pshm_endpoint *endpoint);

// The number of ranks in the job; or 0 for NULL.
int pshm_size(const struct pshm_endpoint *endpoint);

// Says what has become of a rank: one of PSHM_RANK_*.
int pshm_rank_status(const struct pshm_endpoint *endpoint, int rank, int *status);

// Gives the PSHM_JOB_QUEUE_DEPTH, _QUEUE_MEMORY, _RECEIVE_LIMIT, _UNMATCHED_LIMIT, _DIRECT_THRESHOLD or
// _LONGEST_INLINE in force.
int pshm_limit(const struct pshm_endpoint *endpoint, int setting, size_t *value);

// Makes a descriptor for `poll` or `epoll`. It owns a thread, and keeps the rank in the job.
int pshm_events_open(const struct pshm_endpoint *endpoint, struct pshm_events **events);

// The descriptor, to watch but not to read or close; or -1 for NULL.
int pshm_events_fd(const struct pshm_events *events);

// Call it first whenever the descriptor is readable. Then poll, and receive and send with PSHM_NOW.
int pshm_events_clear(const struct pshm_events *events);

// Closes the descriptor, or does nothing for NULL.
void pshm_events_free(struct pshm_events *events);

// Registers a handler for requests under `id` or PSHM_ANY_HANDLER. `assigned` gets the id, and may be NULL.
// Handlers run on whichever threads poll or wait, so register them before the first such call.
int pshm_on_request(const struct pshm_endpoint *endpoint, int id, pshm_handler handler, void *context, int *assigned);

// As `pshm_on_request`, for replies.
int pshm_on_reply(const struct pshm_endpoint *endpoint, int id, pshm_handler handler, void *context, int *assigned);

// Registers the one handler that is told, once for each, when another rank has died or left.
int pshm_on_departure(const struct pshm_endpoint *endpoint, pshm_departure_handler handler, void *context);

// Joins a new job with those of a runtime's `global_size` ranks that can share memory with this one.
// Every rank of the runtime calls it, and if one fails, all do. `options` may be NULL.
int pshm_join_through(const struct pshm_job_options *options,
                      int global_size,
                      pshm_all_gather all_gather,
                      void *context,
                      struct pshm_endpoint **endpoint);

// The global rank of one of this job's ranks, or PSHM_NO_RANK.
int pshm_global_rank(const struct pshm_endpoint *endpoint, int local);

// The rank that a global rank has in this job, or PSHM_NO_RANK if it is far.
int pshm_local_rank(const struct pshm_endpoint *endpoint, int global);

// Makes options with nothing set.
int pshm_job_options_new(struct pshm_job_options **options);

// Frees options, or does nothing for NULL.
void pshm_job_options_free(struct pshm_job_options *options);

// Sets the job's name or, with a `/`, the path of its socket.
int pshm_job_options_set_name(struct pshm_job_options *options, const char *name);

// Sets one of PSHM_JOB_*.
int pshm_job_options_set(struct pshm_job_options *options, int setting, int64_t value);

// Sends a copy of `payload`, running handlers while it waits for room.
// Past PSHM_MAX_PAYLOAD bytes it waits until the other rank has received the message.
int pshm_send(const struct pshm_endpoint *endpoint, int to, const void *payload, size_t len, int64_t timeout);

// Receives from a rank or PSHM_ANY_RANK, running handlers while it waits. A failure leaves `message` empty.
int pshm_recv(const struct pshm_endpoint *endpoint, int from, int64_t timeout, struct pshm_message *message);

// As `pshm_recv`, from one of `count` ranks. The others' deaths do not end it.
int pshm_recv_among(const struct pshm_endpoint *endpoint,
                    const int *ranks,
                    size_t count,
                    int64_t timeout,
                    struct pshm_message *message);

// Gives a message's room back to its sender, and empties it. It does nothing for an empty one or NULL.
void pshm_message_release(struct pshm_message *message);

// Receives a rank's next message into `buffer`. `len` may be NULL.
// With PSHM_ERR_TOO_LONG the message stays queued, and `len` gives its length too.
int pshm_recv_into(const struct pshm_endpoint *endpoint,
                   int from,
                   void *buffer,
                   size_t capacity,
                   int64_t timeout,
                   size_t *len);

// Drops a rank's next plain message unread, and says whether there was one. `dropped` may be NULL.
int pshm_discard(const struct pshm_endpoint *endpoint, int from, bool *dropped);

// Copies elements of `element_len` bytes into a window. The first goes from `data` to `offset`, and `dimensions`, in
// any order, say where the others lie. The elements written must overlap neither each other nor those read.
int pshm_put_strided(const struct pshm_endpoint *endpoint,
                     int owner,
                     size_t offset,
                     const void *data,
                     size_t element_len,
                     const struct pshm_dimension *dimensions,
                     size_t dimension_count);

// Copies elements out of a window: the reverse of `pshm_put_strided`.
int pshm_get_strided(const struct pshm_endpoint *endpoint,
                     int owner,
                     size_t offset,
                     void *data,
                     size_t element_len,
                     const struct pshm_dimension *dimensions,
                     size_t dimension_count);

// Runs the handlers of some messages that have arrived, and never waits. `handled` counts them, and may be NULL.
int pshm_poll(const struct pshm_endpoint *endpoint, size_t *handled);

// Runs handlers until `is_done` holds, testing it after each message and after `pshm_wake`.
// It fails if another rank has died or all have left.
int pshm_wait_until(const struct pshm_endpoint *endpoint, pshm_wait_condition is_done, void *context, int64_t timeout);

// As `pshm_wait_until`, depending only on `count` ranks. With none, no departure ends it.
int pshm_wait_among(const struct pshm_endpoint *endpoint,
                    const int *ranks,
                    size_t count,
                    pshm_wait_condition is_done,
                    void *context,
                    int64_t timeout);

// Makes this endpoint's waiting threads test their conditions. Call it after changing one outside a handler.
int pshm_wake(const struct pshm_endpoint *endpoint);

// Waits until a rank, or with PSHM_ANY_RANK every rank, has handled or released all that was sent to it.
int pshm_flush(const struct pshm_endpoint *endpoint, int to, int64_t timeout);

// Gives this rank its one window, of `len` zeroed bytes. Pass a barrier before peers use it.
int pshm_window_create(const struct pshm_endpoint *endpoint, size_t len, uint32_t flags);

// Gives a window's address in this process, valid until `pshm_leave` or `pshm_rejoin`, and its length.
// Either may be NULL.
int pshm_window_data(const struct pshm_endpoint *endpoint, int owner, void **data, size_t *len);

// Makes the owner's waits test their conditions, after a put or an atomic. For PSHM_COMMON, every rank's.
int pshm_window_wake(const struct pshm_endpoint *endpoint, int owner);

// Copies `data` into a window, and has finished when it returns.
int pshm_put(const struct pshm_endpoint *endpoint, int owner, size_t offset, const void *data, size_t len);

// Fills `data` from a window.
int pshm_get(const struct pshm_endpoint *endpoint, int owner, size_t offset, void *data, size_t len);

// Makes this thread's earlier puts, gets and atomics take effect before its later ones.
int pshm_fence(const struct pshm_endpoint *endpoint);

// Applies one of PSHM_ATOMIC_* to the aligned word at `offset`. `old` gets its former value, and may be NULL.
int pshm_atomic32(const struct pshm_endpoint *endpoint,
                  int owner,
                  size_t offset,
                  int operation,
                  uint32_t operand,
                  uint32_t *old);

// As `pshm_atomic32`, for 64 bits.
int pshm_atomic64(const struct pshm_endpoint *endpoint,
                  int owner,
                  size_t offset,
                  int operation,
                  uint64_t operand,
                  uint64_t *old);

// Writes `desired` if it finds `expected` at `offset`. `old` gets what it found.
int pshm_compare_exchange32(const struct pshm_endpoint *endpoint,
                            int owner,
                            size_t offset,
                            uint32_t expected,
                            uint32_t desired,
                            uint32_t *old);

// As `pshm_compare_exchange32`, for 64 bits.
int pshm_compare_exchange64(const struct pshm_endpoint *endpoint,
                            int owner,
                            size_t offset,
                            uint64_t expected,
                            uint64_t desired,
                            uint64_t *old);

// Adds `operand` to the aligned `float` at `offset`. `old` gets its former value, and may be NULL.
int pshm_atomic_add_f32(const struct pshm_endpoint *endpoint, int owner, size_t offset, float operand, float *old);

// As `pshm_atomic_add_f32`, for a `double`.
int pshm_atomic_add_f64(const struct pshm_endpoint *endpoint, int owner, size_t offset, double operand, double *old);

int pshm_store_options_new(struct pshm_store_options **options);

void pshm_store_options_free(struct pshm_store_options *options);

// Sets one of PSHM_STORE_*.
int pshm_store_options_set(struct pshm_store_options *options, int setting, int64_t value);

// Opens or creates a store, as `how` says. A new one has room for `size` bytes; one that exists keeps its size.
// A name with a `/` is a path, and any other means /dev/shm/pshm.NAME.
int pshm_store_open(int how,
                    const char *name,
                    size_t size,
                    const struct pshm_store_options *options,
                    int64_t timeout,
                    struct pshm_store **store);

// The store stays open until every handle that came from it has been freed too.
void pshm_store_free(struct pshm_store *store);

// Removes a store's name. Those who have it open carry on. `existed` may be NULL.
int pshm_store_remove(const char *name, const struct pshm_store_options *options, bool *existed);

// Raises a store's size to at least `size`, and loses nothing if it is killed. Nobody may have the store open: if
// somebody still has after a second, it fails with PSHM_ERR_IN_USE.
int pshm_store_grow(const char *name, size_t size, const struct pshm_store_options *options);

// The size that it was created with, or has grown to; or 0 for NULL.
size_t pshm_store_size(const struct pshm_store *store);

// The bytes that unnamed blocks could still hold, with one in each gap. Each further object takes about 300 of them.
int pshm_store_available(const struct pshm_store *store, int64_t timeout, size_t *bytes);

// Shows `visit` each named object, in the order of their names.
int pshm_store_list(const struct pshm_store *store, pshm_listing_visitor visit, void *context, int64_t timeout);

// Removes an object's name. Its memory is reused once every living process has freed its handles.
// `existed` may be NULL.
int pshm_store_destroy(const struct pshm_store *store, const char *name, int64_t timeout, bool *existed);

// Opens a named barrier, for 1 to 2^24 - 1 parties.
int pshm_store_barrier_open(const struct pshm_store *store,
                            int how,
                            const char *name,
                            size_t parties,
                            int64_t timeout,
                            struct pshm_store_barrier **barrier);

void pshm_store_barrier_free(struct pshm_store_barrier *barrier);

// Its number of parties; or 0 for NULL.
size_t pshm_store_barrier_parties(const struct pshm_store_barrier *barrier);

// Waits until all parties have arrived. One that times out has not arrived. `is_last` may be NULL.
int pshm_store_barrier_wait(const struct pshm_store_barrier *barrier, int64_t timeout, bool *is_last);

// Forgets dead parties and all arrivals. If no party is dead it does nothing, so every survivor may call it.
int pshm_store_barrier_reset(const struct pshm_store_barrier *barrier);

int pshm_condvar_open(const struct pshm_store *store,
                      int how,
                      const char *name,
                      int64_t timeout,
                      struct pshm_condvar **condvar);

void pshm_condvar_free(struct pshm_condvar *condvar);

// Unlocks the mutex, waits until `is_done` returns true, and locks it again. That is tested at once, after each
// notification, and after the death of any of the store's users. With NULL, the first of those ends the wait.
//
// So does a value that awaits repair; `owner_died` is as for pshm_mutex_lock. A wait that times out or fails
// leaves the mutex unlocked. Bad arguments leave it as it was.
int pshm_condvar_wait(const struct pshm_condvar *condvar,
                      const struct pshm_mutex *mutex,
                      pshm_condvar_condition is_done,
                      void *context,
                      int64_t timeout,
                      bool *owner_died);

// Wakes every waiter.
int pshm_condvar_notify(const struct pshm_condvar *condvar);

// As pshm_mutex_lock. The three that follow are as their namesakes too.
int pshm_embedded_mutex_lock(struct pshm_embedded_mutex *mutex, int64_t timeout, bool *owner_died);

int pshm_embedded_mutex_unlock(struct pshm_embedded_mutex *mutex);

int pshm_embedded_mutex_owner_died(const struct pshm_embedded_mutex *mutex, bool *owner_died);

int pshm_embedded_mutex_mark_repaired(struct pshm_embedded_mutex *mutex);

int pshm_embedded_recursive_mutex_lock(struct pshm_embedded_recursive_mutex *mutex, int64_t timeout, bool *owner_died);

int pshm_embedded_recursive_mutex_unlock(struct pshm_embedded_recursive_mutex *mutex);

int pshm_embedded_recursive_mutex_owner_died(const struct pshm_embedded_recursive_mutex *mutex, bool *owner_died);

int pshm_embedded_recursive_mutex_mark_repaired(struct pshm_embedded_recursive_mutex *mutex);

// Takes it as the writer.
int pshm_rwlock_lock(struct pshm_rwlock *lock, int64_t timeout, bool *owner_died);

int pshm_rwlock_unlock(struct pshm_rwlock *lock);

int pshm_rwlock_owner_died(const struct pshm_rwlock *lock, bool *owner_died);

// It needs the writer's lock.
int pshm_rwlock_mark_repaired(struct pshm_rwlock *lock);

// Takes a reader's share. `owner_died` tells of a writer's death; a dead reader's share is simply released.
int pshm_rwlock_lock_shared(struct pshm_rwlock *lock, int64_t timeout, bool *owner_died);

int pshm_rwlock_unlock_shared(struct pshm_rwlock *lock);

// Adds to the count.
int pshm_semaphore_post(struct pshm_semaphore *semaphore, uint32_t units);

// Waits until the count is above 0, and takes one from it.
int pshm_semaphore_wait(struct pshm_semaphore *semaphore, int64_t timeout);

// Wakes every waiter.
int pshm_embedded_condvar_notify(struct pshm_embedded_condvar *condvar);

// The count just now; or 0 for NULL.
uint32_t pshm_semaphore_count(const struct pshm_semaphore *semaphore);

// Unlocks the mutex, waits for a notification or the death of any of the store's users, and locks it again.
// `owner_died` is as for pshm_mutex_lock. A wait that times out leaves the mutex unlocked.
int pshm_embedded_condvar_wait(struct pshm_embedded_condvar *condvar,
                               struct pshm_embedded_mutex *mutex,
                               int64_t timeout,
                               bool *owner_died);

// The same for any lock, which `unlock` gives up and the caller takes again.
int pshm_embedded_condvar_wait_any(struct pshm_embedded_condvar *condvar,
                                   pshm_unlocker unlock,
                                   void *context,
                                   int64_t timeout);

// Opens one named value.
int pshm_object_open(const struct pshm_store *store,
                     int how,
                     const char *name,
                     const struct pshm_type *value_type,
                     pshm_initializer initializer,
                     void *context,
                     int64_t timeout,
                     struct pshm_memory **memory);

// Opens a named array of `len` values.
int pshm_array_open(const struct pshm_store *store,
                    int how,
                    const char *name,
                    const struct pshm_type *value_type,
                    size_t len,
                    pshm_initializer initializer,
                    void *context,
                    int64_t timeout,
                    struct pshm_memory **memory);

// Allocates `size` zeroed bytes, aligned to a power of two of up to 4,096. They stay until pshm_block_destroy.
int pshm_block_allocate(const struct pshm_store *store,
                        size_t size,
                        size_t alignment,
                        int64_t timeout,
                        struct pshm_block_id *id,
                        struct pshm_memory **memory);

// Opens the block that an id names, or fails with PSHM_ERR_STALE.
int pshm_block_open(const struct pshm_store *store,
                    struct pshm_block_id id,
                    int64_t timeout,
                    struct pshm_memory **memory);

// Makes the id stale. The memory is reused once every living process has freed its handles.
int pshm_block_destroy(const struct pshm_store *store, struct pshm_block_id id, int64_t timeout);

// Counts the blocks, those of dead processes included, and stores the ids of the first `capacity`.
int pshm_block_list(const struct pshm_store *store,
                    struct pshm_block_id *ids,
                    size_t capacity,
                    int64_t timeout,
                    size_t *count);

// Its address, valid until the handle is freed, and its number of values or a block's bytes. `len` may be NULL.
int pshm_memory_data(const struct pshm_memory *memory, void **data, size_t *len);

// Frees the handle. What it names stays in the store.
void pshm_memory_free(struct pshm_memory *memory);

// Opens a named queue with room for `capacity` messages of up to `max_len` bytes.
int pshm_message_queue_open(const struct pshm_store *store,
                            int how,
                            const char *name,
                            size_t capacity,
                            size_t max_len,
                            int64_t timeout,
                            struct pshm_message_queue **queue);

void pshm_message_queue_free(struct pshm_message_queue *queue);

// How many messages it holds just now; or 0 for NULL.
size_t pshm_message_queue_len(const struct pshm_message_queue *queue);

// How many messages it has room for; or 0 for NULL.
size_t pshm_message_queue_capacity(const struct pshm_message_queue *queue);

// The length of the longest message that it takes; or 0 for NULL.
size_t pshm_message_queue_max_len(const struct pshm_message_queue *queue);

// Adds a message, waiting for room.
int pshm_message_queue_send(const struct pshm_message_queue *queue,
                            const void *message,
                            size_t len,
                            uint32_t priority,
                            int64_t timeout);

// Takes the first message, waiting for one. If it is longer than `capacity`, it stays and the call fails with
// PSHM_ERR_TOO_LARGE. `len` and `priority` may be NULL.
int pshm_message_queue_recv(const struct pshm_message_queue *queue,
                            void *buffer,
                            size_t capacity,
                            int64_t timeout,
                            size_t *len,
                            uint32_t *priority);

// Opens a named mutex. With NULL for its type, it has no value.
int pshm_mutex_open(const struct pshm_store *store,
                    int how,
                    const char *name,
                    const struct pshm_type *value_type,
                    pshm_initializer initializer,
                    void *context,
                    int64_t timeout,
                    struct pshm_mutex **mutex);

// Frees the handle, and unlocks the mutex if it was locked by it.
void pshm_mutex_free(struct pshm_mutex *mutex);

// The value's address, valid until the handle is freed. Use it only with the lock.
int pshm_mutex_data(const struct pshm_mutex *mutex, void **data);

// Waits for the lock, which is held only if the call succeeds. `owner_died` says whether the value awaits
// repair after a holder's death. If it is NULL, that is the failure PSHM_ERR_OWNER_DIED instead.
int pshm_mutex_lock(const struct pshm_mutex *mutex, int64_t timeout, bool *owner_died);

int pshm_mutex_unlock(const struct pshm_mutex *mutex);

// Whether a locker has found a holder dead, and nobody has marked the value as repaired since.
// Without the lock, the answer may be out of date.
int pshm_mutex_owner_died(const struct pshm_mutex *mutex, bool *owner_died);

// Says that the value is whole again. It needs the lock, and keeps it.
int pshm_mutex_mark_repaired(const struct pshm_mutex *mutex);

// Opens a named array of `len` mutexes. With NULL for their type, they have no values.
int pshm_mutexes_open(const struct pshm_store *store,
                      int how,
                      const char *name,
                      const struct pshm_type *value_type,
                      size_t len,
                      pshm_initializer initializer,
                      void *context,
                      int64_t timeout,
                      struct pshm_mutexes **mutexes);

void pshm_mutexes_free(struct pshm_mutexes *mutexes);

// How many there are; or 0 for NULL.
size_t pshm_mutexes_len(const struct pshm_mutexes *mutexes);

// A new handle on one of them.
int pshm_mutexes_get(const struct pshm_mutexes *mutexes, size_t index, struct pshm_mutex **mutex);

// Opens a named semaphore. A new one has this count. `semaphore` is valid until `memory` is freed.
int pshm_semaphore_open(const struct pshm_store *store,
                        int how,
                        const char *name,
                        uint32_t count,
                        int64_t timeout,
                        struct pshm_semaphore **semaphore,
                        struct pshm_memory **memory);

// Opens a named reader-writer lock. `lock` is valid until `memory` is freed, whose data is the value behind it.
// With NULL for its type, it has no value.
int pshm_rwlock_open(const struct pshm_store *store,
                     int how,
                     const char *name,
                     const struct pshm_type *value_type,
                     pshm_initializer initializer,
                     void *context,
                     int64_t timeout,
                     struct pshm_rwlock **lock,
                     struct pshm_memory **memory);

// Where this opening has all of the store, until it is closed. An address less `start` is the same in every process.
// From now on forked children keep the mapping. `len` may be NULL.
int pshm_store_mapping(const struct pshm_store *store, void **start, size_t *len);

// A new handle on the open store that an address lies in. A forked child becomes a user of its own by it, and keeps
// its parent's addresses.
int pshm_store_around(const void *address, struct pshm_store **store);

// The bytes that are free, in all.
int pshm_store_free_bytes(const struct pshm_store *store, int64_t timeout, size_t *bytes);

// Allocates `size` bytes in the open store that `near` lies in, as malloc would. They are aligned to 16, or to a larger
// power of two of up to 4,096. They stay until any process deallocates them. A forked child may call it too.
int pshm_allocate_near(const void *near, size_t size, size_t alignment, int64_t timeout, void **bytes);

// Frees them, unless `bytes` is NULL. A pointer that is no live allocation of that store is PSHM_ERR_MISUSE.
int pshm_deallocate_near(const void *near, void *bytes, int64_t timeout);

// Opens the object or the array of this name, whichever it is. If there is none, it succeeds and stores NULL.
int pshm_memory_find(const struct pshm_store *store,
                     const char *name,
                     const struct pshm_type *value_type,
                     int64_t timeout,
                     struct pshm_memory **memory);

// Opens the object or the array that starts at this address, or fails with PSHM_ERR_MISUSE.
int pshm_memory_at(const struct pshm_store *store,
                   const void *data,
                   const struct pshm_type *value_type,
                   int64_t timeout,
                   struct pshm_memory **memory);

// Removes the name of what one of those two has opened. Of many that try, one finds `existed` true, and may then clean
// up through its handle. `existed` may be NULL.
int pshm_memory_destroy(const struct pshm_memory *memory, int64_t timeout, bool *existed);

// Opens a named queue with room for `capacity` values.
int pshm_queue_open(const struct pshm_store *store,
                    int how,
                    const char *name,
                    const struct pshm_type *value_type,
                    size_t capacity,
                    int64_t timeout,
                    struct pshm_queue **queue);

void pshm_queue_free(struct pshm_queue *queue);

// How many values it holds just now; or 0 for NULL.
size_t pshm_queue_len(const struct pshm_queue *queue);

// How many values it has room for; or 0 for NULL.
size_t pshm_queue_capacity(const struct pshm_queue *queue);

// Adds a value, waiting for room. `size` must be its type's.
int pshm_queue_send(const struct pshm_queue *queue, const void *value, size_t size, int64_t timeout);

// Takes the oldest value, waiting for one. `size` must be its type's.
int pshm_queue_recv(const struct pshm_queue *queue, void *value, size_t size, int64_t timeout);

// Opens a store as a user who may only read its file can. Another user's must be root's, or belong to the options' group.
int pshm_read_only_store_open(const char *name,
                              const struct pshm_store_options *options,
                              int64_t timeout,
                              struct pshm_read_only_store **store);

void pshm_read_only_store_free(struct pshm_read_only_store *store);

// As pshm_store_size.
size_t pshm_read_only_store_size(const struct pshm_read_only_store *store);

// As pshm_store_mapping.
int pshm_read_only_store_mapping(const struct pshm_read_only_store *store, const void **start, size_t *len);

// As pshm_store_list.
int pshm_read_only_store_list(const struct pshm_read_only_store *store, pshm_listing_visitor visit, void *context);

// The address of the object or the array of this name, and its number of values; or NULL and 0. `len` may be NULL.
int pshm_read_only_store_find(const struct pshm_read_only_store *store,
                              const char *name,
                              const struct pshm_type *value_type,
                              const void **data,
                              size_t *len);

// Waits until every member has called it.
int pshm_team_barrier(const struct pshm_team *team, struct pshm_operation **operation);

// Copies `root`'s `data` to every other member's.
int pshm_team_broadcast(const struct pshm_team *team,
                        int root,
                        void *data,
                        size_t len,
                        struct pshm_operation **operation);

// Gathers every member's `len` bytes into everyone's `all`.
int pshm_team_exchange(const struct pshm_team *team,
                       const void *mine,
                       void *all,
                       size_t len,
                       struct pshm_operation **operation);

// Gathers every member's `len` bytes into `root`'s `all`, one after another.
// `lengths` has each member's `len`, or is NULL if they are equal. Only the root's `all` and `lengths` are used.
int pshm_team_gather(const struct pshm_team *team,
                     int root,
                     const void *mine,
                     void *all,
                     size_t len,
                     const size_t *lengths,
                     struct pshm_operation **operation);

// Copies each part of `root`'s `all` to its member's `mine`, which has `len` bytes. The rest is as for
// `pshm_team_gather`.
int pshm_team_scatter(const struct pshm_team *team,
                      int root,
                      const void *all,
                      void *mine,
                      size_t len,
                      const size_t *lengths,
                      struct pshm_operation **operation);

// Copies part j of member i's `sent` to part i of member j's `received`.
// If both arrays of lengths are NULL, each part has `len` bytes. Otherwise both have a length for each member.
int pshm_team_all_to_all(const struct pshm_team *team,
                         const void *sent,
                         void *received,
                         size_t len,
                         const size_t *sent_lengths,
                         const size_t *received_lengths,
                         struct pshm_operation **operation);

// Makes a handle for the team of all ranks, and never waits. Its messages and collectives are the endpoint's.
int pshm_world(const struct pshm_endpoint *endpoint, struct pshm_team **team);

// Makes a team of `count` ranks of the job, numbered in this order. All of them call it, and no others.
// They give the same `tag`, which keeps apart the teams of one list that several threads make at once.
int pshm_team_of(const struct pshm_endpoint *endpoint,
                 const int *ranks,
                 size_t count,
                 uint64_t tag,
                 int64_t timeout,
                 struct pshm_team **team);

// A collective that makes a team of the members that give each `colour`, ordered by `key` and then by their ranks
// here. A member that gives PSHM_NO_COLOUR gets NULL. A time-out ends this team's collectives.
int pshm_team_split(const struct pshm_team *team, int colour, int64_t key, int64_t timeout, struct pshm_team **part);

// Ends the team's waits and operations on every member, and refuses later ones, with PSHM_ERR_REVOKED.
// If a member has died, they may give PSHM_ERR_DIED instead. It never waits.
int pshm_team_revoke(const struct pshm_team *team);

// Revokes the team, and makes a new one of its living members, which all call it.
// `least` gets the least of their `value`s, and may be NULL. After a time-out, calling again goes on waiting.
int pshm_team_shrink(const struct pshm_team *team,
                     uint64_t value,
                     int64_t timeout,
                     uint64_t *least,
                     struct pshm_team **survivors);

// Frees a handle that no call is using, or does nothing for NULL. The team's operations go on.
void pshm_team_free(struct pshm_team *team);

// This endpoint's rank in the team; or PSHM_NO_RANK for NULL.
int pshm_team_rank(const struct pshm_team *team);

// The number of its members, living or not; or 0 for NULL.
int pshm_team_size(const struct pshm_team *team);

// The rank in the job of one of the team's ranks, or PSHM_NO_RANK.
int pshm_team_member(const struct pshm_team *team, int rank);

// Sends a copy of `payload`. Past PSHM_MAX_PAYLOAD bytes it ends only when the other rank has taken them.
int pshm_team_send(const struct pshm_team *team,
                   int to,
                   uint64_t tag,
                   const void *payload,
                   size_t len,
                   struct pshm_operation **operation);

// Receives a message of any length, to release with `pshm_message_release`.
// If it is started, `message` is its buffer, and stays empty until a call tells that the receive has ended well.
int pshm_team_recv(const struct pshm_team *team,
                   const struct pshm_pattern *from,
                   struct pshm_message *message,
                   struct pshm_operation **operation);

// Receives a message into the start of `buffer`. With PSHM_ERR_TOO_LONG it stays queued, and the receipt describes it
// too. `receipt` may be NULL. If the receive is started, its test or its wait gives the receipt instead.
int pshm_team_recv_into(const struct pshm_team *team,
                        const struct pshm_pattern *from,
                        void *buffer,
                        size_t capacity,
                        struct pshm_receipt *receipt,
                        struct pshm_operation **operation);

// Sends `payload` and receives into `buffer` at the same time, so that ranks which all do so never wait for each
// other. The two may overlap. `receipt` is as for `pshm_team_recv_into`.
int pshm_team_send_recv(const struct pshm_team *team,
                        int to,
                        uint64_t tag,
                        const void *payload,
                        size_t len,
                        const struct pshm_pattern *from,
                        void *buffer,
                        size_t capacity,
                        struct pshm_receipt *receipt);

// Waits for a message, and describes it. It stays queued. `receipt` may be NULL.
int pshm_team_probe(const struct pshm_team *team,
                    const struct pshm_pattern *from,
                    int64_t timeout,
                    struct pshm_receipt *receipt);

// Ends a send or a receive with PSHM_ERR_CANCELLED, unless it has ended. `cancelled` says whether that is how it has
// ended, and may be NULL. A collective goes on; to end that, revoke its team.
int pshm_operation_cancel(const struct pshm_operation *operation, bool *cancelled);

// Frees an operation, or does nothing for NULL. A receive is cancelled, and a message that the program has not been
// told of goes back to its queue. For a send or a collective that has not ended, it gives PSHM_ERR_MISUSE and frees
// nothing.
int pshm_operation_free(struct pshm_operation *operation);

// Combines every member's `count` values at each index, in the order of ranks, into everyone's `result`.
// That may be `input`.
int pshm_team_all_reduce(const struct pshm_team *team,
                         const void *input,
                         void *result,
                         size_t count,
                         const struct pshm_reduction *reduction,
                         struct pshm_operation **operation);

// As `pshm_team_all_reduce`, but only `root`'s `result` is used.
int pshm_team_reduce(const struct pshm_team *team,
                     int root,
                     const void *input,
                     void *result,
                     size_t count,
                     const struct pshm_reduction *reduction,
                     struct pshm_operation **operation);

// `input` has a part of `count` values for each member. Combines everyone's part i into member i's `result`.
// That may be `input`, or the member's own part of it, which saves a copy.
int pshm_team_reduce_scatter(const struct pshm_team *team,
                             const void *input,
                             void *result,
                             size_t count,
                             const struct pshm_reduction *reduction,
                             struct pshm_operation **operation);

// Gives all operations a step, and says whether this one has ended, well or not. It never waits, and runs no handlers.
// Once it has ended, this returns what `pshm_operation_wait` does. `receipt` may be NULL.
int pshm_operation_test(const struct pshm_operation *operation, bool *has_ended, struct pshm_receipt *receipt);

// Waits for its end, running handlers, and returns its result, any number of times. After a time-out it goes on.
// `receipt` describes a receive's message, and may be NULL.
int pshm_operation_wait(const struct pshm_operation *operation, int64_t timeout, struct pshm_receipt *receipt);

// Waits until one of `count` operations of one endpoint has ended, well or not, and gives its `index`.
// Wait for that one to get its result. Entries that are NULL are skipped; if all are, `index` gets `count`.
int pshm_operation_wait_any(struct pshm_operation *const *operations, size_t count, int64_t timeout, size_t *index);

// Waits until `count` operations of one endpoint have all ended well. Entries that are NULL are skipped.
// If one fails, this returns its error, and the others go on: test each to learn how it stands.
int pshm_operation_wait_all(struct pshm_operation *const *operations, size_t count, int64_t timeout);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* PSHM_H */
