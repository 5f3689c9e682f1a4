/* Puts, gets and memsets in each form, in the largest segment. It is also C++. */
#include "node.h"

static char *own, *next;

static void fill(char *bytes, size_t len, int seed) {
    for (size_t at = 0; at < len; at++) bytes[at] = (char)(at % 251 + seed);
}

static void copy_in_each_form(size_t offset, size_t len) {
    static char out[70000], back[70000], expected[70000];
    for (int form = 0; form < 6; form++) {
        char *there = next + offset;
        gasnet_handle_t handles[2] = {GASNET_INVALID_HANDLE, GASNET_INVALID_HANDLE};
        fill(out, len, form + ME);
        own[offset + len] = 99;
        meet();
        switch (form) {
        case 0: gasnet_put(NEXT, there, out, len), gasnet_get(back, NEXT, there, len); break;
        case 1: gasnet_put_bulk(NEXT, there, out, len), gasnet_get_bulk(back, NEXT, there, len); break;
        case 2:
            gasnet_wait_syncnb(gasnet_put_nb(NEXT, there, out, len));
            OK(gasnet_try_syncnb(gasnet_get_nb(back, NEXT, there, len)));
            break;
        case 3:
            handles[0] = gasnet_put_nb_bulk(NEXT, there, out, len), gasnet_wait_syncnb_some(handles, 2);
            handles[1] = gasnet_get_nb_bulk(back, NEXT, there, len), OK(gasnet_try_syncnb_all(handles, 2));
            CHECK(handles[0] == GASNET_INVALID_HANDLE && handles[1] == GASNET_INVALID_HANDLE);
            break;
        case 4:
            gasnet_put_nbi(NEXT, there, out, len), gasnet_wait_syncnbi_puts();
            gasnet_get_nbi(back, NEXT, there, len), OK(gasnet_try_syncnbi_gets());
            break;
        default:
            gasnet_begin_nbi_accessregion();
            gasnet_put_nbi_bulk(NEXT, there, out, len);
            gasnet_wait_syncnb(gasnet_end_nbi_accessregion());
            gasnet_get_nbi_bulk(back, NEXT, there, len), gasnet_wait_syncnbi_all();
        }
        meet();
        fill(expected, len, form + PREVIOUS);
        CHECK(memcmp(back, out, len) == 0 && memcmp(own + offset, expected, len) == 0 && own[offset + len] == 99);
    }
}

static void set_and_move_values(void) {
    gasnet_memset(NEXT, next, 1, 3);
    gasnet_wait_syncnb(gasnet_memset_nb(NEXT, next + 1, 2, 2));
    gasnet_memset_nbi(NEXT, next + 2, 3, 1), OK(gasnet_try_syncnbi_all());
    meet();
    CHECK(memcmp(own, "\1\2\3", 3) == 0);
    meet();
    for (size_t len = 1; len <= SIZEOF_GASNET_REGISTER_VALUE_T; len++) {
        gasnet_register_value_t value = 0xf1f2f3f4f5f6f7f8, low = value & ~0ull >> (64 - 8 * len);
        gasnet_memset(NEXT, next, 0, 48);
        gasnet_put_val(NEXT, next, value, len);
        gasnet_wait_syncnb(gasnet_put_nb_val(NEXT, next + 16, value, len));
        gasnet_put_nbi_val(NEXT, next + 32, value, len), OK(gasnet_try_syncnbi_puts());
        CHECK(gasnet_get_val(NEXT, next, len) == low && gasnet_get_val(NEXT, next + len, 1) == 0);
        CHECK(gasnet_get_val(NEXT, next + 16, len) == low);
        CHECK(gasnet_wait_syncnb_valget(gasnet_get_nb_val(NEXT, next + 32, len)) == low);
    }
}

/* A word goes round the nodes, which have had time to fall asleep: first by puts, then by plain stores. */
static void wait_for_words(uintptr_t size) {
    static gasnet_nodeinfo_t nodes[GASNET_MAXNODES];
    OK(gasnet_getNodeInfo(nodes, GASNET_MAXNODES));
    CHECK(nodes[NEXT].host == nodes[ME].host && nodes[NEXT].supernode == nodes[ME].supernode && nodes[ME].offset == 0);
    char *last = next + size - 8;
    uint64_t *word = (uint64_t *)(own + size - 8);
    *word = 0;
    meet();
    for (uint64_t round = 1; round <= 2; round++) {
        if (ME != 0) GASNET_BLOCKUNTIL(*word >= round);
        usleep(30000);
        if (round == 1) gasnet_put_val(NEXT, last, round, 8);
        if (round == 2) *(volatile uint64_t *)((uintptr_t)last + nodes[NEXT].offset) = round;
        GASNET_BLOCKUNTIL(*word >= round);
    }
}

int main(int argc, char **argv) {
    OK(gasnet_init(&argc, &argv));
    uintptr_t size = gasnet_getMaxLocalSegmentSize();
    CHECK(size == gasnet_getMaxGlobalSegmentSize() && size % GASNET_PAGESIZE == 0);
    CHECK(argc > 1 ? size == strtoull(argv[1], NULL, 10) : size > SEGMENT);
    OK(gasnet_attach(NULL, 0, size, GASNET_PAGESIZE));
    own = segment_of(ME), next = segment_of(NEXT);
    gasnet_seginfo_t first[2] = {{NULL, 0}, {NULL, 7}};
    OK(gasnet_getSegmentInfo(first, 1));
    CHECK(first[0].size == size && first[1].size == 7 && (uintptr_t)own % GASNET_PAGESIZE == 0);

    copy_in_each_form(0, 8);
    copy_in_each_form(size - 70001, 69999);
    gasnet_put(NEXT, NULL, NULL, 0);
    meet();
    set_and_move_values();
    wait_for_words(size);
    return finish();
}
