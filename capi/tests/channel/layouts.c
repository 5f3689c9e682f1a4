/* The sizes, offsets and numbers that programs have compiled in. */
#include <check.h>

#define AT(type, field, offset) CHECK(offsetof(type, field) == offset)

int main(void) {
    CHECK(sizeof(pshm_sample) == 152 && sizeof(pshm_loan) == 136);
    CHECK(sizeof(pshm_call) == 96 && sizeof(pshm_source) == 40 && sizeof(pshm_ipc_handle) == 72);
    AT(pshm_sample, data, 0), AT(pshm_sample, len, 8), AT(pshm_sample, gpu_len, 16);
    AT(pshm_sample, lost_before, 24), AT(pshm_sample, retries, 32), AT(pshm_loan, gpu_len, 16);
    AT(pshm_loan, data, 0), AT(pshm_loan, len, 8), AT(pshm_call, is_started, 0);
    AT(pshm_source, channel, 0), AT(pshm_source, call, 8), AT(pshm_source, endpoint, 16);

    const int ends[] = {PSHM_END_PUBLISHER, PSHM_END_SUBSCRIBER, PSHM_END_PRODUCER,
                        PSHM_END_WORKER,    PSHM_END_CLIENT,     PSHM_END_SERVER};
    const int settings[] = {PSHM_CHANNEL_CAPACITY, PSHM_CHANNEL_MEMORY,      PSHM_CHANNEL_ALIGN,
                            PSHM_CHANNEL_HISTORY,  PSHM_CHANNEL_DROP_OLDEST, PSHM_CHANNEL_RETRIES,
                            PSHM_CHANNEL_GROUP,    PSHM_CHANNEL_OPEN_TIMEOUT};
    for (int at = 0; at < 6; at++) CHECK(ends[at] == at + 1);
    for (int at = 0; at < 8; at++) CHECK(settings[at] == at + 1);
    CHECK(PSHM_KIND_CHANNEL == 10);
}
