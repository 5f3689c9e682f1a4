/* Prints the constants and the public types. layouts.txt is what it prints when it is built against GASNet 2025.8. */
#include "../mode.h"

#include <gasnetex.h>

#include <gasnet_coll.h>
#include <gasnet_mk.h>
#include <gasnet_ratomic.h>
#include <gasnet_tools.h>
#include <gasnet_vis.h>
#include <stddef.h>
#include <stdio.h>

#define VALUE(name) printf("%s = %#jx\n", #name, (uintmax_t)(uintptr_t)(name))
#define SIZE(type) printf("%s has %zu bytes\n", #type, sizeof(type))
#define INTEGER(type) printf("%s has %zu bytes, %s\n", #type, sizeof(type), (type) - 1 > 0 ? "unsigned" : "signed")
#define FIELD(type, name) \
    printf("%s.%s has %zu bytes at %zu\n", #type, #name, sizeof((type *)0)->name, offsetof(type, name))

static void print_constants(void) {
    VALUE(GEX_RANK_INVALID), VALUE(GEX_EVENT_INVALID), VALUE(GEX_EVENT_NO_OP), VALUE(GEX_EVENT_NOW),
        VALUE(GEX_EVENT_DEFER), VALUE(GEX_EVENT_GROUP), VALUE(GEX_DT_I32), VALUE(GEX_DT_U32), VALUE(GEX_DT_I64),
        VALUE(GEX_DT_U64), VALUE(GEX_DT_FLT), VALUE(GEX_DT_DBL), VALUE(GEX_DT_USER), VALUE(GEX_OP_AND),
        VALUE(GEX_OP_OR), VALUE(GEX_OP_XOR), VALUE(GEX_OP_ADD), VALUE(GEX_OP_SUB), VALUE(GEX_OP_MULT),
        VALUE(GEX_OP_MIN), VALUE(GEX_OP_MAX), VALUE(GEX_OP_INC), VALUE(GEX_OP_DEC), VALUE(GEX_OP_SET),
        VALUE(GEX_OP_CAS), VALUE(GEX_OP_FAND), VALUE(GEX_OP_FOR), VALUE(GEX_OP_FXOR), VALUE(GEX_OP_FADD),
        VALUE(GEX_OP_FSUB), VALUE(GEX_OP_FMULT), VALUE(GEX_OP_FMIN), VALUE(GEX_OP_FMAX), VALUE(GEX_OP_FINC),
        VALUE(GEX_OP_FDEC), VALUE(GEX_OP_SWAP), VALUE(GEX_OP_FCAS), VALUE(GEX_OP_CSWAP), VALUE(GEX_OP_GET),
        VALUE(GEX_OP_USER), VALUE(GEX_OP_USER_NC), VALUE(GEX_FLAG_USES_GASNET1), VALUE(GEX_FLAG_DEFER_THREADS),
        VALUE(GEX_FLAG_IMMEDIATE), VALUE(GEX_FLAG_SELF_SEG_UNKNOWN), VALUE(GEX_FLAG_SELF_SEG_SOME),
        VALUE(GEX_FLAG_SELF_SEG_BOUND), VALUE(GEX_FLAG_SELF_SEG_OFFSET), VALUE(GEX_FLAG_PEER_SEG_UNKNOWN),
        VALUE(GEX_FLAG_PEER_SEG_SOME), VALUE(GEX_FLAG_PEER_SEG_BOUND), VALUE(GEX_FLAG_PEER_SEG_OFFSET),
        VALUE(GEX_FLAG_ENABLE_LEAF_LC), VALUE(GEX_FLAG_RANK_IS_JOBRANK), VALUE(GEX_FLAG_PEER_NEVER_NBRHD),
        VALUE(GEX_FLAG_PEER_NEVER_SELF), VALUE(GEX_FLAG_AM_SHORT), VALUE(GEX_FLAG_AM_MEDIUM), VALUE(GEX_FLAG_AM_LONG),
        VALUE(GEX_FLAG_AM_MEDLONG), VALUE(GEX_FLAG_AM_REQUEST), VALUE(GEX_FLAG_AM_REPLY), VALUE(GEX_FLAG_AM_REQREP),
        VALUE(GEX_FLAG_AM_PREPARE_LEAST_CLIENT), VALUE(GEX_FLAG_AM_PREPARE_LEAST_ALLOC),
        VALUE(GEX_FLAG_AD_FAVOR_MY_RANK), VALUE(GEX_FLAG_AD_FAVOR_MY_NBRHD), VALUE(GEX_FLAG_AD_FAVOR_REMOTE),
        VALUE(GEX_FLAG_AD_REL), VALUE(GEX_FLAG_AD_ACQ), VALUE(GEX_FLAG_AD_MY_RANK), VALUE(GEX_FLAG_AD_MY_NBRHD),
        VALUE(GEX_FLAG_TM_SCRATCH_SIZE_MIN), VALUE(GEX_FLAG_TM_SCRATCH_SIZE_RECOMMENDED),
        VALUE(GEX_FLAG_TM_GLOBAL_SCRATCH), VALUE(GEX_FLAG_TM_LOCAL_SCRATCH), VALUE(GEX_FLAG_TM_SYMMETRIC_SCRATCH),
        VALUE(GEX_FLAG_TM_NO_SCRATCH), VALUE(GEX_FLAG_SCRATCH_SEG_OFFSET), VALUE(GEX_FLAG_GLOBALLY_QUIESCED),
        VALUE(GEX_FLAG_HINT_ACCEL_AD), VALUE(GEX_FLAG_HINT_ACCEL_COLL), VALUE(GEX_FLAG_HINT_ACCEL_ALL),
        VALUE(GEX_EP_CAPABILITY_RMA), VALUE(GEX_EP_CAPABILITY_AM), VALUE(GEX_EP_CAPABILITY_VIS),
        VALUE(GEX_EP_CAPABILITY_COLL), VALUE(GEX_EP_CAPABILITY_AD), VALUE(GEX_EP_CAPABILITY_ALL),
        VALUE(GEX_VIS_MAX_PEERCOMPLETION), VALUE(GEX_AD_INVALID), VALUE(GEX_SPEC_VERSION_MAJOR),
        VALUE(GEX_SPEC_VERSION_MINOR), VALUE(GEX_CLIENT_INVALID), VALUE(GEX_EP_INVALID), VALUE(GEX_TM_INVALID),
        VALUE(GASNET_HIDDEN_AM_CONCURRENCY_LEVEL), VALUE(GEX_THREAD_ROLE_RCV), VALUE(GEX_THREAD_ROLE_SND),
        VALUE(GEX_AM_INDEX_BASE), VALUE(GEX_TI_SRCRANK), VALUE(GEX_TI_ENTRY), VALUE(GEX_TI_IS_REQ),
        VALUE(GEX_TI_IS_LONG), VALUE(GEX_TI_EP), VALUE(GEX_TI_ALL), VALUE(GASNET_SUPPORTS_TI_SRCRANK),
        VALUE(GASNET_SUPPORTS_TI_ENTRY), VALUE(GASNET_SUPPORTS_TI_IS_REQ), VALUE(GASNET_SUPPORTS_TI_IS_LONG),
        VALUE(GASNET_SUPPORTS_TI_EP), VALUE(GASNET_SUPPORTS_AM_CANCEL), VALUE(GASNET_SUPPORTS_AM_COMMIT_V2),
        VALUE(GEX_AM_SRCDESC_NO_OP), VALUE(GEX_SEGMENT_INVALID), VALUE(GEX_MK_INVALID), VALUE(GEX_MK_HOST),
        VALUE(SIZEOF_GEX_RMA_VALUE_T), VALUE(GEX_EC_LC), VALUE(GEX_EC_AM), VALUE(GEX_EC_PUT), VALUE(GEX_EC_GET),
        VALUE(GEX_EC_RMW), VALUE(GEX_EC_ALL), VALUE(GASNET_RELEASE_VERSION_MAJOR), VALUE(GASNET_RELEASE_VERSION_MINOR),
        VALUE(GASNET_RELEASE_VERSION_PATCH), VALUE(GASNETT_SPEC_VERSION_MAJOR), VALUE(GASNETT_SPEC_VERSION_MINOR);
}

static void print_types(void) {
    INTEGER(gex_Rank_t), INTEGER(gex_EP_Index_t), INTEGER(gex_DT_t), INTEGER(gex_OP_t), INTEGER(gex_Flags_t);
    INTEGER(gex_EP_Capabilities_t), INTEGER(gex_AM_Index_t), INTEGER(gex_AM_Arg_t), INTEGER(gex_TI_t);
    INTEGER(gex_EC_t), INTEGER(gex_RMA_Value_t);
    SIZE(gex_Addr_t), SIZE(gex_Event_t), SIZE(gex_Client_t), SIZE(gex_EP_t), SIZE(gex_TM_t), SIZE(gex_Segment_t);
    SIZE(gex_MK_t), SIZE(gex_AD_t), SIZE(gex_Token_t), SIZE(gex_AM_SrcDesc_t);
    SIZE(gex_EP_Location_t), FIELD(gex_EP_Location_t, gex_rank), FIELD(gex_EP_Location_t, gex_ep_index);
    SIZE(gex_Memvec_t), FIELD(gex_Memvec_t, gex_addr), FIELD(gex_Memvec_t, gex_len);
    SIZE(gex_RankInfo_t), FIELD(gex_RankInfo_t, gex_jobrank);
    SIZE(gex_AM_Entry_t), FIELD(gex_AM_Entry_t, gex_index), FIELD(gex_AM_Entry_t, gex_fnptr);
    FIELD(gex_AM_Entry_t, gex_flags), FIELD(gex_AM_Entry_t, gex_nargs), FIELD(gex_AM_Entry_t, gex_cdata);
    FIELD(gex_AM_Entry_t, gex_name);
    SIZE(gex_Token_Info_t), FIELD(gex_Token_Info_t, gex_srcrank), FIELD(gex_Token_Info_t, gex_ep);
    FIELD(gex_Token_Info_t, gex_entry), FIELD(gex_Token_Info_t, gex_is_req), FIELD(gex_Token_Info_t, gex_is_long);
    SIZE(gex_ProgressThreadInfo_t), FIELD(gex_ProgressThreadInfo_t, gex_device_list);
    FIELD(gex_ProgressThreadInfo_t, gex_thread_roles), FIELD(gex_ProgressThreadInfo_t, gex_progress_fn);
    FIELD(gex_ProgressThreadInfo_t, gex_progress_arg);
}

int main(void) {
    print_constants();
    print_types();
    return 0;
}
