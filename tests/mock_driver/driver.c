/* A mock of libcuda and libnvidia-ml with three GPUs, so that pshm's CUDA code runs where there is none.
 *
 * It is compiled against NVIDIA's headers. It checks contexts, ranges and sizes, and its streams are threads. It shows
 * nothing about a real driver. If MOCK_FOLDER is set, a file `free.N` there gives GPU N's free MiB, and `context` is
 * made with the first context. GPU 2 is a MIG device if MOCK_MIG is set. */
#define _GNU_SOURCE
#include <cuda.h>
#include <fcntl.h>
#include <nvml.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { GPUS = 3, STEP = 2 << 20, MOST_RANGES = 4096 };
static const size_t MEMORY = (size_t)16 << 30;

#define REQUIRE(holds, status)                                                                                         \
    if (!(holds)) return status
#define VALID(holds) REQUIRE(holds, CUDA_ERROR_INVALID_VALUE)
#define IN_CONTEXT REQUIRE(depth > 0, CUDA_ERROR_INVALID_CONTEXT)

struct CUctx_st {
    int gpu, users;
    CUstream shared;
};
struct CUstream_st {
    CUcontext context;
    struct job *first;
    pthread_t thread;
    long given, done;
    int is_closed;
};
struct CUevent_st {
    CUcontext context;
    long recorded, fired;
    double at;
};
/* It copies `from`, or else fills. */
struct job {
    struct job *next;
    void *to;
    const void *from;
    size_t len;
    int value;
    uint64_t nanoseconds;
    CUevent event;
};
enum use { UNUSED, RESERVED, MAPPED, USABLE, PINNED };
static struct range {
    size_t start, len;
    enum use use;
    int file;
} ranges[MOST_RANGES];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct CUctx_st contexts[GPUS];
static int visible[GPUS], count;
static __thread CUcontext stack[8];
static __thread int depth;

static const char *in_folder(char *path, const char *name, int gpu) {
    const char *folder = getenv("MOCK_FOLDER");
    snprintf(path, 4096, gpu < 0 ? "%s/%s" : "%s/%s.%d", folder ? folder : "/nonexistent", name, gpu);
    return path;
}

/* Every digit of GPU N's UUID is N + 1. */
static int gpu_named(const char *name) {
    if (strncmp(name, "GPU-", 4) == 0 || strncmp(name, "MIG-", 4) == 0) return name[4] - '1';
    return name[0] >= '0' && name[0] <= '9' ? atoi(name) : -1;
}

CUresult cuInit(unsigned flags) {
    char names[512], *rest = names;
    snprintf(names, sizeof names, "%s", getenv("CUDA_VISIBLE_DEVICES") ?: "0,1,2");
    for (count = 0; rest && count < GPUS; count++) {
        visible[count] = gpu_named(strsep(&rest, ","));
        if (visible[count] < 0 || visible[count] >= GPUS) break;
    }
    return count && !flags ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}
CUresult cuGetErrorString(CUresult error, const char **text) { return *text = "a mock's error", CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *out) { return *out = count, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    return memset(uuid, 0x11 * (visible[device] + 1), sizeof *uuid), CUDA_SUCCESS;
}
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    return cuDeviceGetUuid_v2(uuid, device), uuid->bytes[0] ^= visible[device] == 2 && getenv("MOCK_MIG"), CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    return *value = 64, CUDA_SUCCESS;
}
CUresult cuDeviceCanAccessPeer(int *can, CUdevice one, CUdevice peer) {
    return *can = one / 2 == peer / 2, CUDA_SUCCESS;
}
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    return depth ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    return *mode != CU_STREAM_CAPTURE_MODE_RELAXED;
}

static void *run_stream(void *argument) {
    CUstream stream = argument;
    pthread_mutex_lock(&lock);
    while (stream->first || !stream->is_closed) {
        struct job *job = stream->first;
        if (!job) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        pthread_mutex_unlock(&lock);
        struct timespec time = {job->nanoseconds / 1000000000, job->nanoseconds % 1000000000};
        while (job->nanoseconds && nanosleep(&time, &time)) continue;
        if (job->to) job->from ? memcpy(job->to, job->from, job->len) : memset(job->to, job->value, job->len);
        clock_gettime(CLOCK_MONOTONIC, &time);
        pthread_mutex_lock(&lock);
        if (job->event) job->event->at = time.tv_sec * 1e3 + time.tv_nsec / 1e6, job->event->fired++;
        stream->first = job->next, stream->done++;
        free(job);
        pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

static CUstream new_stream(CUcontext context) {
    CUstream stream = calloc(1, sizeof *stream);
    stream->context = context;
    pthread_create(&stream->thread, NULL, run_stream, stream);
    return stream;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
    char path[4096];
    CUcontext context = *out = &contexts[device];
    close(open(in_folder(path, "context", -1), O_CREAT | O_WRONLY | O_CLOEXEC, 0600));
    pthread_mutex_lock(&lock);
    context->gpu = device, context->users++;
    if (!context->shared) context->shared = new_stream(context);
    return pthread_mutex_unlock(&lock);
}
CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    pthread_mutex_lock(&lock);
    if (contexts[device].users-- == 0) abort();
    return pthread_mutex_unlock(&lock);
}
CUresult cuCtxPushCurrent(CUcontext context) { return stack[depth++] = context, CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *context) { return *context = stack[--depth], CUDA_SUCCESS; }

/* All default streams are one. */
static CUstream resolve(CUstream stream) { return stream <= CU_STREAM_PER_THREAD ? stack[depth - 1]->shared : stream; }

static CUresult enqueue(CUstream stream, struct job job) {
    IN_CONTEXT;
    stream = resolve(stream);
    REQUIRE(stream->context == stack[depth - 1], CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(!job.event || job.event->context == stream->context, CUDA_ERROR_INVALID_HANDLE);
    pthread_mutex_lock(&lock);
    struct job **last = &stream->first;
    while (*last) last = &(*last)->next;
    *last = memcpy(malloc(sizeof job), &job, sizeof job), stream->given++;
    if (job.event) job.event->recorded++;
    pthread_cond_broadcast(&changed);
    return pthread_mutex_unlock(&lock);
}

static CUresult await_count(const long *done, const long *given, int may_wait) {
    IN_CONTEXT;
    pthread_mutex_lock(&lock);
    const long goal = *given;
    while (may_wait && *done < goal) pthread_cond_wait(&changed, &lock);
    const CUresult status = *done < goal ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
    return pthread_mutex_unlock(&lock), status;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    IN_CONTEXT;
    return *stream = new_stream(stack[depth - 1]), CUDA_SUCCESS;
}
CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    return *context = resolve(stream)->context, CUDA_SUCCESS;
}
CUresult cuStreamSynchronize(CUstream stream) {
    return await_count(&resolve(stream)->done, &resolve(stream)->given, 1);
}
CUresult cuStreamDestroy(CUstream stream) {
    pthread_mutex_lock(&lock);
    stream->is_closed = 1;
    pthread_cond_broadcast(&changed), pthread_mutex_unlock(&lock);
    return pthread_join(stream->thread, NULL), free(stream), CUDA_SUCCESS;
}
CUresult cuEventCreate(CUevent *event, unsigned flags) {
    IN_CONTEXT;
    *event = calloc(1, sizeof **event);
    return (*event)->context = stack[depth - 1], CUDA_SUCCESS;
}
/* A kernel of exactly 13 ns fails. After one of 14 ns, its thread's next event cannot be recorded. After one
 * of 15 ns, the driver is shutting down. */
static CUresult failure, shutdown;
static __thread int refuses_event;
CUresult cuEventRecord(CUevent event, CUstream stream) {
    if (refuses_event) return refuses_event = 0, CUDA_ERROR_OUT_OF_MEMORY;
    return enqueue(stream, (struct job){.event = event});
}
CUresult cuEventQuery(CUevent event) { return shutdown ?: await_count(&event->fired, &event->recorded, 0) ?: failure; }
CUresult cuEventSynchronize(CUevent event) {
    return shutdown ?: await_count(&event->fired, &event->recorded, 1) ?: failure;
}
CUresult cuEventElapsedTime(float *time, CUevent start, CUevent end) {
    return *time = end->at - start->at, CUDA_SUCCESS;
}
CUresult cuEventDestroy(CUevent event) { return cuEventSynchronize(event), free(event), CUDA_SUCCESS; }

CUresult cuModuleLoadData(CUmodule *module, const void *image) { return !strstr(image, ".entry sweep"); }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) { return CUDA_SUCCESS; }
CUresult cuModuleUnload(CUmodule module) { return CUDA_SUCCESS; }
CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void **parameters, void **extra) {
    if (*(uint64_t *)parameters[2] == 13) failure = CUDA_ERROR_LAUNCH_FAILED;
    if (*(uint64_t *)parameters[2] == 15) shutdown = CUDA_ERROR_DEINITIALIZED;
    refuses_event = *(uint64_t *)parameters[2] == 14;
    return enqueue(stream, (struct job){.nanoseconds = *(uint64_t *)parameters[2]});
}

static struct range *find(enum use use, size_t start, size_t len) {
    struct range *found = ranges;
    pthread_mutex_lock(&lock);
    while (found < ranges + MOST_RANGES &&
           !(found->use == use && found->start <= start && start + len <= found->start + found->len))
        found++;
    return pthread_mutex_unlock(&lock), found < ranges + MOST_RANGES ? found : NULL;
}

static CUresult add(struct range range) {
    struct range *vacant = ranges;
    pthread_mutex_lock(&lock);
    while (vacant->use != UNUSED) vacant++;
    return *vacant = range, pthread_mutex_unlock(&lock);
}

static CUresult map_file(CUdeviceptr *address, int file) {
    struct stat status;
    REQUIRE(fstat(file, &status) == 0, CUDA_ERROR_INVALID_HANDLE);
    *address = (CUdeviceptr)mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    return add((struct range){*address, status.st_size, USABLE, file});
}

static CUresult create_file(int *file, size_t len) {
    IN_CONTEXT;
    REQUIRE(len <= MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
    return ftruncate(*file = memfd_create("mock-gpu", MFD_CLOEXEC), len) != 0;
}

static CUresult unmap(enum use use, CUdeviceptr address) {
    struct range *range = find(use, address, 1);
    IN_CONTEXT;
    VALID(range && range->start == address);
    munmap((void *)address, range->len), close(range->file);
    return range->use = UNUSED, CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t len) {
    int file;
    return create_file(&file, len) ?: map_file(address, file);
}
CUresult cuMemFree(CUdeviceptr address) { return unmap(USABLE, address); }
CUresult cuMemGetInfo(size_t *free, size_t *total) { return *free = *total = MEMORY, CUDA_SUCCESS; }
CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *len, CUdeviceptr address) {
    struct range *range = find(USABLE, address, 1);
    return *base = range->start, *len = range->len, CUDA_SUCCESS;
}
CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
    return sprintf(handle->reserved, "/proc/%d/fd/%d", getpid(), find(USABLE, address, 1)->file), CUDA_SUCCESS;
}
CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
    return map_file(address, open(handle.reserved, O_RDWR | O_CLOEXEC));
}
CUresult cuIpcCloseMemHandle(CUdeviceptr address) { return unmap(USABLE, address); }

static int is_right(const CUmemAllocationProp *it) {
    return it->type == CU_MEM_ALLOCATION_TYPE_PINNED && it->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
           it->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
           it->location.id == stack[depth - 1]->gpu && !it->win32HandleMetaData && !it->allocFlags.compressionType &&
           !it->allocFlags.usage;
}
CUresult cuMemGetAllocationGranularity(size_t *step, const CUmemAllocationProp *it,
                                       CUmemAllocationGranularity_flags flags) {
    return *step = STEP, !is_right(it);
}
/* The descriptor's offset tells a copy of it from one that was opened anew, which the driver refuses. */
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t len, const CUmemAllocationProp *it,
                     unsigned long long flags) {
    int file;
    VALID(len % STEP == 0 && is_right(it) && !flags);
    return create_file(&file, len) ?: (lseek(file, 1, SEEK_SET), *handle = file, CUDA_SUCCESS);
}
CUresult cuMemRelease(CUmemGenericAllocationHandle handle) { return close(handle) != 0; }
CUresult cuMemExportToShareableHandle(void *out, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
                                      unsigned long long flags) {
    return *(int *)out = dup(handle), type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
}
CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *file,
                                        CUmemAllocationHandleType type) {
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && lseek((long)file, 0, SEEK_CUR) == 1,
            CUDA_ERROR_UNKNOWN);
    return *handle = fcntl((long)file, F_DUPFD_CLOEXEC, 3), CUDA_SUCCESS;
}
CUresult cuMemAddressReserve(CUdeviceptr *address, size_t len, size_t align, CUdeviceptr wanted,
                             unsigned long long flags) {
    *address = (CUdeviceptr)mmap(NULL, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return add((struct range){*address, len, RESERVED, -1});
}
static CUresult advance(CUdeviceptr address, size_t len, enum use from, enum use to) {
    struct range *range = find(from, address, len);
    VALID(range && range->len == len);
    return range->use = to, CUDA_SUCCESS;
}
CUresult cuMemMap(CUdeviceptr address, size_t len, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    struct stat status;
    VALID(fstat(handle, &status) == 0 && (size_t)status.st_size == len && !offset && !flags);
    mmap((void *)address, len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, handle, 0);
    return advance(address, len, RESERVED, MAPPED);
}
CUresult cuMemSetAccess(CUdeviceptr address, size_t len, const CUmemAccessDesc *access, size_t number) {
    VALID(number == 1 && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    VALID(access->location.type == CU_MEM_LOCATION_TYPE_DEVICE && access->location.id == stack[depth - 1]->gpu);
    return advance(address, len, MAPPED, USABLE);
}
CUresult cuMemUnmap(CUdeviceptr address, size_t len) {
    return advance(address, len, USABLE, RESERVED) ?: mprotect((void *)address, len, PROT_NONE) != 0;
}
CUresult cuMemAddressFree(CUdeviceptr address, size_t len) { return unmap(RESERVED, address); }

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t len, CUstream stream) {
    VALID(find(USABLE, to, len));
    return enqueue(stream, (struct job){.to = (void *)to, .value = value, .len = len});
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t len, CUstream stream) {
    VALID(find(USABLE, to, len));
    return enqueue(stream, (struct job){.to = (void *)to, .from = from, .len = len});
}
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t len, CUstream stream) {
    VALID(find(USABLE, from, len));
    return enqueue(stream, (struct job){.to = to, .from = (void *)from, .len = len});
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t len, CUstream stream) {
    VALID(find(USABLE, from, len));
    return cuMemcpyHtoDAsync(to, (void *)from, len, stream);
}
CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext owner, CUdeviceptr from, CUcontext peer, size_t len,
                           CUstream stream) {
    return cuMemcpyDtoDAsync(to, from, len, stream);
}

/* Only files in memory have seals, which stands in for the driver's refusal of those on disk. */
static int is_on_disk(size_t address) {
    char line[8192], path[64];
    size_t start = 0, end = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    while (!(start <= address && address < end) && fgets(line, sizeof line, maps))
        sscanf(line, "%zx-%zx", &start, &end);
    sprintf(path, "/proc/self/map_files/%zx-%zx", start, end);
    const int file = open(path, O_RDONLY | O_CLOEXEC), is_unsealable = file >= 0 && fcntl(file, F_GET_SEALS) < 0;
    return fclose(maps), close(file), is_unsealable;
}
CUresult cuMemHostRegister(void *start, size_t len, unsigned flags) {
    IN_CONTEXT;
    VALID(!is_on_disk((size_t)start));
    REQUIRE(!find(PINNED, (size_t)start, 1), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    return add((struct range){(size_t)start, len, PINNED, -1});
}
CUresult cuMemHostUnregister(void *start) {
    struct range *range = find(PINNED, (size_t)start, 1);
    REQUIRE(range, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    return range->use = UNUSED, CUDA_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void) { return NVML_SUCCESS; }
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }
nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned len) {
    return snprintf(version, len, "560.0"), NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    const long gpu = gpu_named(uuid);
    return *device = (nvmlDevice_t)(gpu + 1),
           strlen(uuid) == 40 && gpu >= 0 && gpu < GPUS ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    char path[4096];
    unsigned long long mebibytes = MEMORY >> 20;
    FILE *file = fopen(in_folder(path, "free", (long)device - 1), "re");
    if (file && fscanf(file, "%llu", &mebibytes) != 1) mebibytes = 0;
    if (file) fclose(file);
    return memory->total = MEMORY, memory->reserved = 0, memory->free = mebibytes << 20, NVML_SUCCESS;
}
