/* What the C programs here share. A role's path names its channel. */
#ifndef ENDS_H
#define ENDS_H

#include "../store/roles.h"

static const pshm_type u64 = {.name = "u64", .size = 8, .alignment = 8};

/* Options for a channel of u64, with one setting unless that is 0. */
static inline pshm_channel_options *numbers_with(int setting, int64_t value) {
    pshm_channel_options *options;
    OK(pshm_channel_options_new(&options));
    OK(pshm_channel_options_set_type(options, &u64, false));
    if (setting) OK(pshm_channel_options_set(options, setting, value));
    return options;
}

/* It frees the options. */
static inline pshm_channel *open_named(int end, const char *suffix, pshm_channel_options *options) {
    char name[256];
    pshm_channel *channel;
    snprintf(name, sizeof name, "%s%s", path, suffix);
    OK(pshm_channel_open(end, name, options, &channel));
    pshm_channel_options_free(options);
    return channel;
}

static inline pshm_channel *open_end(int end, pshm_channel_options *options) { return open_named(end, "", options); }

static inline pshm_channel *open_numbers(int end) { return open_end(end, numbers_with(0, 0)); }

static inline void send_number(const pshm_channel *channel, uint64_t number, pshm_call *call) {
    OK(pshm_channel_send(channel, &number, sizeof number, PSHM_FOREVER, call));
}

static inline uint64_t number_in(const pshm_sample *sample) {
    CHECK(sample->len == 8 && (uintptr_t)sample->data % 64 == 0);
    return *(const uint64_t *)sample->data;
}

static inline uint64_t recv_number(const pshm_channel *channel, int64_t timeout) {
    pshm_sample sample;
    OK(pshm_channel_recv(channel, timeout, &sample));
    uint64_t number = number_in(&sample);
    pshm_sample_release(&sample);
    return number;
}

static inline bool says(const pshm_sample *sample, const char *text) {
    return sample->data && sample->len == strlen(text) && memcmp(sample->data, text, sample->len) == 0;
}

#endif
