/* Devices, their buffers and channels on them. A role whose name starts with `cuda_` uses a real GPU. */
#include "ends.h"

enum { FRAME = 1 << 20, KERNEL = 30000000 };

static pshm_devices *devices;
static pshm_device *device;
static pshm_stream *stream;

static void open_gpu(bool is_cuda) {
    OK(is_cuda ? pshm_devices_cuda(&devices) : pshm_devices_simulated(2, &devices));
    OK(pshm_device_open(devices, "0", &device));
    OK(pshm_stream_new(device, &stream));
    CHECK(strcmp(pshm_device_name(device), pshm_devices_name(devices, 0)) == 0 && pshm_device_ordinal(device) == 0);
    CHECK(!pshm_devices_name(devices, pshm_devices_count(devices)) && !pshm_devices_name(devices, -1));
    CHECK((pshm_stream_raw(stream) != NULL) == is_cuda);
}

static pshm_channel *open_on_gpu(int end) {
    pshm_channel_options *options = numbers_with(PSHM_CHANNEL_MEMORY, 4 * FRAME);
    OK(pshm_channel_options_set_any_gpu(options, devices));
    return open_end(end, options);
}

static void use_buffers(bool is_cuda) {
    pshm_device_buffer *one, *other;
    pshm_ipc_handle handle;
    pshm_pin *pin, *again;
    char *host = calloc(FRAME, 1);
    open_gpu(is_cuda);
    OK(pshm_device_pin(device, host, FRAME, &pin));
    FAILS(PSHM_ERR_GPU, pshm_device_pin(device, host, FRAME, &again));
    OK(pshm_device_buffer_new(device, 5, &one));
    OK(pshm_device_buffer_new(device, 8, &other));
    OK(pshm_device_buffer_write(one, 0, "frame", 5));
    FAILS(PSHM_ERR_OUT_OF_RANGE, pshm_device_buffer_write(one, 1, "frame", 5));
    FAILS(PSHM_ERR_ARGUMENT, pshm_device_buffer_copy(one, one, 0, 1));
    OK(pshm_device_buffer_copy(other, one, 1, 3));
    OK(pshm_device_buffer_resize(other, 6));
    OK(pshm_device_buffer_read(other, 0, host, 6));
    CHECK(memcmp(host, "\0ram\0\0", 6) == 0 && pshm_device_buffer_len(other) == 6);
    CHECK((pshm_device_buffer_address(one) != NULL) == is_cuda);
    pshm_device_buffer_free(other);
    OK(pshm_device_buffer_export(one, &handle));
    /* CUDA lets only another process import it. */
    if (!is_cuda) {
        OK(pshm_device_buffer_import(device, &handle, &other));
        OK(pshm_device_buffer_read(other, 0, host, 5));
        CHECK(memcmp(host, "frame", 5) == 0);
    }
    pshm_pin_free(pin);
    free(host);

    pshm_channel *on_host = open_numbers(PSHM_END_WORKER);
    OK(pshm_channel_pin(on_host, device, &pin));
    pshm_channel_free(on_host);
    pshm_pin_free(pin);
}

static void call_with_a_frame(bool is_cuda) {
    pshm_loan loan;
    pshm_call call;
    pshm_sample answer;
    char text[6] = "";
    open_gpu(is_cuda);
    pshm_channel *client = open_on_gpu(PSHM_END_CLIENT);
    OK(pshm_channel_loan_gpu(client, FRAME, PSHM_FOREVER, &loan));
    CHECK(loan.len == 8 && loan.gpu_len == FRAME);
    *(uint64_t *)loan.data = 7;
    OK(pshm_stream_start_kernel(stream, KERNEL));
    OK(pshm_loan_gpu_fill(&loan, stream, 7));
    OK(pshm_channel_publish(client, &loan, &call));
    OK(pshm_call_recv(&call, PSHM_FOREVER, &answer));
    OK(pshm_sample_gpu_read(&answer, stream, 0, text, answer.gpu_len));
    CHECK(strcmp(text, "seven") == 0);
}

static void answer_a_frame(bool is_cuda) {
    pshm_sample request;
    pshm_loan loan;
    pshm_device *found;
    const void *address;
    unsigned char last = 0;
    open_gpu(is_cuda);
    pshm_channel *server = open_on_gpu(PSHM_END_SERVER);
    OK(pshm_channel_device(server, &found));
    CHECK(strcmp(pshm_device_name(found), pshm_device_name(device)) == 0);
    OK(pshm_channel_recv(server, PSHM_FOREVER, &request));
    OK(pshm_sample_gpu(&request, stream, &address));
    OK(pshm_sample_gpu_read(&request, stream, FRAME - 1, &last, 1));
    CHECK(number_in(&request) == 7 && request.gpu_len == FRAME && last == 7 && (address != NULL) == is_cuda);
    OK(pshm_answer_loan_gpu(&request, 5, PSHM_FOREVER, &loan));
    OK(pshm_loan_gpu_write(&loan, stream, 0, "seven", 5));
    OK(pshm_stream_start_kernel(stream, KERNEL));
    OK(pshm_answer_publish(&request, &loan));
    OK(pshm_answer_finish(&request));
    /* It waits for the answer to be given. */
    pshm_channel_free(server);
}

static void refusals(void) {
    pshm_loan loan = {0};
    pshm_sample sample = {0};
    pshm_stream *adopted;
    pshm_device *none;
    pshm_pin *pin;
    open_gpu(false);
    FAILS(PSHM_ERR_NO_GPU, pshm_device_open(devices, "2", &none));
    pshm_device *peer;
    bool is_enabled = false;
    OK(pshm_device_open(devices, "1", &peer));
    CHECK(pshm_device_enable_peer_access(device, peer, &is_enabled) == PSHM_OK && is_enabled);
    OK(pshm_device_set_spinning(device, true));
    FAILS(PSHM_ERR_NULL, pshm_device_set_spinning(NULL, true));
    FAILS(PSHM_ERR_MISUSE, pshm_stream_adopt(device, NULL, &adopted));
    FAILS(PSHM_ERR_ARGUMENT, pshm_stream_start_kernel(stream, -1));
    FAILS(PSHM_ERR_NULL, pshm_device_pin(device, NULL, 1, &pin));
    FAILS(PSHM_ERR_GPU, pshm_device_pin(device, (void *)"constant", 8, &pin));
    MENTIONS("read-only");
    FAILS(PSHM_ERR_MISUSE, pshm_loan_gpu(&loan, stream, NULL));
    FAILS(PSHM_ERR_MISUSE, pshm_sample_gpu(&sample, stream, NULL));
    pshm_channel *on_host = open_named(PSHM_END_PRODUCER, "host", NULL), *worker = open_on_gpu(PSHM_END_WORKER);
    FAILS(PSHM_ERR_MISUSE, pshm_channel_loan_gpu(on_host, 1, PSHM_NOW, &loan));
    FAILS(PSHM_ERR_MISUSE, pshm_channel_device(on_host, &none));
    FAILS(PSHM_ERR_MISUSE, pshm_channel_loan_gpu(worker, 1, PSHM_NOW, &loan));
    OK(pshm_channel_loan_gpu(open_on_gpu(PSHM_END_PRODUCER), 1, PSHM_NOW, &loan));
    FAILS(PSHM_ERR_NULL, pshm_loan_gpu(&loan, NULL, NULL));
}

static void buffers(void) { use_buffers(false); }
static void client(void) { call_with_a_frame(false); }
static void server(void) { answer_a_frame(false); }
static void cuda_buffers(void) { use_buffers(true); }
static void cuda_client(void) { call_with_a_frame(true); }
static void cuda_server(void) { answer_a_frame(true); }

MAIN(ROLE(refusals), ROLE(buffers), ROLE(client), ROLE(server), ROLE(cuda_buffers), ROLE(cuda_client),
     ROLE(cuda_server))
