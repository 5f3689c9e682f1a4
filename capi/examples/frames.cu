// A producer draws frames on a GPU, and two consumers add up the same bytes. Nothing is copied.
//
//   nvcc -std=c++17 frames.cu $(pkg-config --cflags --libs pshm) -o frames
//   ./frames consumer & ./frames consumer & ./frames producer
#include <cuda_runtime.h>

#include <cstdio>
#include <pshm.hpp>
#include <stdexcept>
#include <string>

struct frame_info {
    unsigned number;
};

constexpr unsigned frames = 100, pixels = 1920 * 1080 * 3, threads = 256;

__global__ void draw(unsigned char *frame, unsigned number) {
    const unsigned at = blockIdx.x * threads + threadIdx.x;
    if (at < pixels) frame[at] = number;
}

__global__ void add_up(const unsigned char *frame, unsigned long long *sum) {
    unsigned long long own = 0;
    for (unsigned at = blockIdx.x * threads + threadIdx.x; at < pixels; at += gridDim.x * threads) own += frame[at];
    atomicAdd(sum, own);
}

void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

// The program's own stream, on the channel's GPU. Its ordinal here may be another than in the other processes.
cudaStream_t stream_on(const pshm::gpu::device &device) {
    cudaStream_t stream;
    check(cudaSetDevice(device.ordinal()));
    check(cudaStreamCreate(&stream));
    return stream;
}

void produce(const pshm::channel::publisher<frame_info> &topic) {
    const cudaStream_t cuda_stream = stream_on(topic.device());
    const pshm::gpu::stream stream(topic.device(), cuda_stream);
    topic.wait_for_receivers(2);
    for (unsigned number = 0; number < frames; number++) {
        auto frame = topic.loan_gpu(pixels);
        frame->number = number;
        draw<<<(pixels + threads - 1) / threads, threads, 0, cuda_stream>>>(frame.gpu<unsigned char>(stream), number);
        check(cudaGetLastError());
        // It returns at once. The consumers get the frame when the kernel has ended.
        topic.publish(std::move(frame));
    }
    stream.synchronize();
}

void consume(const pshm::channel::subscriber<frame_info> &topic) {
    const cudaStream_t cuda_stream = stream_on(topic.device());
    const pshm::gpu::stream stream(topic.device(), cuda_stream);
    pshm::gpu::buffer total(topic.device(), sizeof(unsigned long long));
    unsigned long long expected = 0, sum = 0;
    for (unsigned seen = 0; seen < frames; seen++) {
        // The frame goes back to the producer when the kernel has ended.
        const auto frame = topic.recv();
        add_up<<<128, threads, 0, cuda_stream>>>(frame.gpu<unsigned char>(stream), total.address<unsigned long long>());
        check(cudaGetLastError());
        expected += 1ull * frame->number * pixels;
    }
    stream.synchronize();
    total.read(0, &sum, sizeof sum);
    if (sum != expected) throw std::runtime_error("the frames add up wrongly");
    std::printf("%u frames add up to %llu\n", frames, sum);
}

int main(int count, char **arguments) try {
    const std::string role = count >= 2 ? arguments[1] : "", name = count >= 3 ? arguments[2] : "frames";
    if (role != "producer" && role != "consumer") throw std::invalid_argument("usage: frames producer|consumer [NAME]");
    pshm::channel::options options;
    options.on_any_gpu(pshm::gpu::devices::cuda()).set(PSHM_CHANNEL_MEMORY, 4 * pixels);
    if (role == "producer") {
        produce(pshm::channel::publisher<frame_info>(name, options));
    } else {
        consume(pshm::channel::subscriber<frame_info>(name, options));
    }
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
