/* Part of gasnetex.h: teams, and their barrier. */

typedef struct {
    void *gex_addr;
    size_t gex_len;
} gex_Memvec_t;

typedef const struct {
    gex_Rank_t gex_jobrank;
} gex_RankInfo_t;

/* The start of the library's structure. */
struct pshm_gasnet_member {
    gex_Rank_t size, rank;
    /* Each member's rank in the job, and after those each process's rank in the team. */
    const gex_Rank_t *job_ranks;
    const void *data;
    gex_Flags_t flags;
    gex_Memvec_t scratch;
};

gex_TM_t pshm_gasnet_pair(void);
gex_TM_t pshm_gasnet_split(gex_TM_t parent, int takes_part, int colour, int key, gex_Flags_t flags);
gex_TM_t pshm_gasnet_create_team(gex_TM_t parent, const gex_EP_Location_t *members, size_t count, gex_Flags_t flags);
void pshm_gasnet_destroy_team(gex_TM_t tm);
gex_Event_t pshm_gasnet_start_barrier(gex_TM_t tm);
void pshm_gasnet_team_barrier(gex_TM_t tm);
void pshm_gasnet_bad_rank(gex_Rank_t rank, gex_Rank_t size) GASNETT_NORETURN GASNETT_COLD;

PSHM_GASNET_CLIENT_DATA(TM)
PSHM_GASNET_QUERY(gex_Client_t, TM, Client, &pshm_gasnet_client)
PSHM_GASNET_QUERY(gex_EP_t, TM, EP, &pshm_gasnet_endpoint)
PSHM_GASNET_QUERY(gex_Flags_t, TM, Flags, of->flags)
PSHM_GASNET_QUERY(gex_Rank_t, TM, Rank, of->rank)
PSHM_GASNET_QUERY(gex_Rank_t, TM, Size, of->size)

PSHM_GASNET_INLINE gex_Rank_t gex_TM_TranslateRankToJobrank(gex_TM_t tm, gex_Rank_t rank) {
    if_pf(rank >= tm->size) pshm_gasnet_bad_rank(rank, tm->size);
    return tm->job_ranks[rank];
}

PSHM_GASNET_INLINE gex_Rank_t gex_TM_TranslateJobrankToRank(gex_TM_t tm, gex_Rank_t job_rank) {
    if_pf(job_rank >= gasnet_nodes()) pshm_gasnet_bad_rank(job_rank, gasnet_nodes());
    return tm->job_ranks[tm->size + job_rank];
}

PSHM_GASNET_INLINE gex_EP_Location_t gex_TM_TranslateRankToEP(gex_TM_t tm, gex_Rank_t rank, gex_Flags_t flags) {
    gex_EP_Location_t location = {0, 0};
    (void)flags;
    location.gex_rank = gex_TM_TranslateRankToJobrank(tm, rank);
    return location;
}

PSHM_GASNET_INLINE gex_TM_t gex_TM_Pair(gex_EP_t ep, gex_EP_Index_t remote_index) {
    if_pf(!ep || remote_index) pshm_gasnet_fatal("gex_TM_Pair: a process has only the endpoint with index 0");
    return pshm_gasnet_pair();
}

PSHM_GASNET_INLINE void gex_System_QueryNbrhdInfo(gex_RankInfo_t **members, gex_Rank_t *count, gex_Rank_t *own) {
    if (members) *members = (gex_RankInfo_t *)pshm_gasnet_world()->job_ranks;
    if (count) *count = gasnet_nodes();
    if (own) *own = gasnet_mynode();
}

#define gex_System_QueryHostInfo gex_System_QueryNbrhdInfo

/* A team needs no scratch space. It is never touched, and gex_TM_Destroy hands it back. Its size may not be 0. */
#define PSHM_GASNET_SCRATCH_SIZE ((size_t)GASNETT_CACHE_LINE_BYTES)
#define PSHM_GASNET_SCRATCH_QUERIES (GEX_FLAG_TM_SCRATCH_SIZE_MIN | GEX_FLAG_TM_SCRATCH_SIZE_RECOMMENDED)

PSHM_GASNET_INLINE size_t gex_TM_Split(gex_TM_t *made, gex_TM_t parent, int colour, int key, void *scratch,
                                       size_t scratch_size, gex_Flags_t flags) {
    gex_TM_t tm;
    if (flags & PSHM_GASNET_SCRATCH_QUERIES) return made ? PSHM_GASNET_SCRATCH_SIZE : 0;
    tm = pshm_gasnet_split(parent, made != NULL, colour, key, flags);
    if (tm && !(flags & GEX_FLAG_TM_NO_SCRATCH)) {
        tm->scratch.gex_addr = scratch;
        tm->scratch.gex_len = scratch_size;
    }
    if (made) *made = tm;
    return 0;
}

PSHM_GASNET_INLINE size_t gex_TM_Create(gex_TM_t *made, size_t own_count, gex_TM_t parent,
                                        const gex_EP_Location_t *members, size_t count, const gex_Addr_t *scratch,
                                        size_t scratch_size, gex_Flags_t flags) {
    int has_scratch = !(flags & GEX_FLAG_TM_NO_SCRATCH);
    gex_TM_t tm;
    if (flags & PSHM_GASNET_SCRATCH_QUERIES) return count ? PSHM_GASNET_SCRATCH_SIZE : 0;
    if (count && (own_count != 1 || !made || (has_scratch && !scratch))) {
        pshm_gasnet_fatal("gex_TM_Create needs room for one team, and scratch space or GEX_FLAG_TM_NO_SCRATCH");
    }
    tm = pshm_gasnet_create_team(parent, members, count, flags);
    if (tm && has_scratch) {
        uintptr_t base = flags & GEX_FLAG_SCRATCH_SEG_OFFSET ? pshm_gasnet_segments[gasnet_mynode()].base : 0;
        tm->scratch.gex_addr = (void *)(base + (uintptr_t)scratch[flags & GEX_FLAG_TM_GLOBAL_SCRATCH ? tm->rank : 0]);
        tm->scratch.gex_len = scratch_size;
    }
    if (tm) *made = tm;
    return 0;
}

PSHM_GASNET_INLINE int gex_TM_Destroy(gex_TM_t tm, gex_Memvec_t *scratch, gex_Flags_t flags) {
    int gives_scratch = tm && scratch && tm->scratch.gex_len;
    if (gives_scratch) {
        uintptr_t base = flags & GEX_FLAG_SCRATCH_SEG_OFFSET ? pshm_gasnet_segments[gasnet_mynode()].base : 0;
        scratch->gex_addr = (void *)((uintptr_t)tm->scratch.gex_addr - base);
        scratch->gex_len = tm->scratch.gex_len;
    }
    pshm_gasnet_destroy_team(tm);
    return gives_scratch;
}

PSHM_GASNET_INLINE gex_Event_t gex_Coll_BarrierNB(gex_TM_t tm, gex_Flags_t flags) {
    (void)flags;
    return pshm_gasnet_start_barrier(tm);
}

#define gex_Coll_BarrierBlocking(tm, flags) ((void)(flags), pshm_gasnet_team_barrier(tm))
