/* Part of gasnetex.h: the names of sets of constants, as in "ADD|MIN". */

/* `names` has a word for each bit. Returns the size with the terminator; without a `text`, only that. */
PSHM_GASNET_INLINE size_t pshm_gasnet_name_bits(char *text, uint32_t bits, const char *names) {
    size_t used = 0;
    for (; *names; bits >>= 1) {
        size_t len = strcspn(names, " ");
        if (bits & 1) {
            if (text) sprintf(text + used, "%s%.*s", used ? "|" : "", (int)len, names);
            used += len + (used != 0);
        }
        names += len + (names[len] != 0);
    }
    if (text) text[used] = 0;
    return used + 1;
}

#define gasnett_format_ti(text, queries) pshm_gasnet_name_bits(text, queries, "SRCRANK ENTRY IS_REQ IS_LONG EP")
#define gasnett_format_dt(text, types) pshm_gasnet_name_bits(text, types, "I32 U32 I64 U64 FLT DBL USER")
#define gasnett_format_op(text, operations)                                        \
    pshm_gasnet_name_bits(text, operations,                                        \
                          "AND OR XOR ADD SUB MULT MIN MAX INC DEC SET CAS ? ? ? " \
                          "FAND FOR FXOR FADD FSUB FMULT FMIN FMAX FINC FDEC SWAP FCAS GET ? ? USER USER_NC")
