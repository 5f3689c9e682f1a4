// Channels on a GPU, and several tokens, through pshm.hpp. A role whose name starts with `cuda_` uses a real GPU.
#include <mutex>

#include "../store/roles.h"

using namespace std::chrono_literals;
namespace channel = pshm::channel;
namespace gpu = pshm::gpu;

static void pass_frames(const gpu::devices &all) {
    const gpu::device device = all.open(0);
    const gpu::stream stream(device);
    const channel::publisher<int> publisher(path, channel::options().on_gpu(device).set(PSHM_CHANNEL_MEMORY, SIZE));
    const channel::subscriber<int> subscriber(path, channel::options().on_any_gpu(all));
    CHECK(subscriber.device().name() == all.names()[0]);
    for (int number = 0; number < 3; number++) {
        auto frame = publisher.loan_gpu(SIZE);
        *frame = number;
        frame.gpu_write(stream, 0, "old");
        stream.start_kernel(20ms);
        frame.gpu_fill(stream, number);
        CHECK(!publisher.try_loan_gpu(1) && (frame.gpu<float>(stream) != nullptr) == (stream.raw() != nullptr));
        publisher.publish(std::move(frame));

        const auto received = subscriber.recv();
        char first = -1;
        received.gpu_read(gpu::stream(device), 0, &first, 1);
        CHECK(*received == number && received.gpu_size() == SIZE && first == number);
    }
    THROWS(PSHM_ERR_MISUSE, gpu::pin pin(device, subscriber));

    std::vector<char> host(SIZE);
    const gpu::pin pin(device, host.data(), host.size());
    gpu::buffer one(device, 5), other(device, 5);
    one.write(0, "frame");
    other.copy_from(one, 0, 5);
    other.read(0, host.data(), other.size());
    CHECK(std::string(host.data()) == "frame");
}

static void frames() { pass_frames(gpu::devices::simulated(1)); }
static void cuda_frames() { pass_frames(gpu::devices::cuda()); }

static void several() {
    const pshm::store store(pshm::open_or_create, path, SIZE);
    const auto options =
        std::move(gpu::partition_options().gpus({"a", "b", "c"}).set(PSHM_PARTITION_TOKENS_PER_GPU, 1));
    const gpu::partition partition(store, "all", options);
    gpu::task large(partition, "large"), other(partition, "other");
    {
        const gpu::tokens held = large.acquire_several(2);
        CHECK(held.grants().size() == 2 && held.grants()[1].gpu == 1 && !other.try_acquire_several(2, 10ms));
        THROWS(PSHM_ERR_MISUSE, large.acquire());
        THROWS(PSHM_ERR_MISUSE, held.engine_of(2, PSHM_ENGINE_EXECUTE).lock());
        THROWS(PSHM_ERR_TOO_LARGE, other.acquire_several(4));
        auto engine = held.engine_of(1, PSHM_ENGINE_EXECUTE);
        const std::lock_guard executing(engine);
    }
    CHECK(other.try_acquire_several(3).has_value());
}

MAIN(ROLE(frames), ROLE(cuda_frames), ROLE(several))
