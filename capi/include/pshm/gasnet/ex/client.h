/* Part of gasnetex.h: the client, its one endpoint, and the job. */

typedef struct {
    const void *data;
    const char *name;
    gex_Flags_t flags;
} pshm_gasnet_client_t;

typedef struct {
    const void *data;
} pshm_gasnet_endpoint_t;

typedef pshm_gasnet_client_t *gex_Client_t;
typedef pshm_gasnet_endpoint_t *gex_EP_t;
typedef struct pshm_gasnet_member *gex_TM_t;
#define GEX_CLIENT_INVALID ((gex_Client_t)0)
#define GEX_EP_INVALID ((gex_EP_t)0)
#define GEX_TM_INVALID ((gex_TM_t)0)
#define GASNET_MAXEPS 1

extern pshm_gasnet_client_t pshm_gasnet_client;
extern pshm_gasnet_endpoint_t pshm_gasnet_endpoint;
extern int pshm_gasnet_is_verbose;

int pshm_gasnet_init_client(const char *configuration, const char *name, gex_Flags_t flags);
gex_TM_t pshm_gasnet_world(void);
int pshm_gasnet_refuse(int error, const char *message) GASNETT_COLD;

/* Defines a query of an object. */
#define PSHM_GASNET_QUERY(type, kind, name, value)                        \
    PSHM_GASNET_INLINE type gex_##kind##_Query##name(gex_##kind##_t of) { \
        (void)of;                                                         \
        return value;                                                     \
    }

#define PSHM_GASNET_CLIENT_DATA(kind)                                   \
    PSHM_GASNET_QUERY(void *, kind, CData, (void *)(uintptr_t)of->data) \
    PSHM_GASNET_INLINE void gex_##kind##_SetCData(gex_##kind##_t of, const void *data) { of->data = data; }

PSHM_GASNET_CLIENT_DATA(Client)
PSHM_GASNET_QUERY(gex_Flags_t, Client, Flags, of->flags)
PSHM_GASNET_QUERY(const char *, Client, Name, of->name)

PSHM_GASNET_CLIENT_DATA(EP)
PSHM_GASNET_QUERY(gex_Client_t, EP, Client, &pshm_gasnet_client)
PSHM_GASNET_QUERY(gex_Flags_t, EP, Flags, 0)
PSHM_GASNET_QUERY(gex_EP_Index_t, EP, Index, 0)

PSHM_GASNET_INLINE int pshm_gasnet_start_client(const char *configuration, gex_Client_t *client, gex_EP_t *ep,
                                                gex_TM_t *tm, const char *name, int *argc, char ***argv,
                                                gex_Flags_t flags) {
    int error;
    (void)argc, (void)argv;
    if (!client || !ep || !tm || !name) return pshm_gasnet_refuse(GASNET_ERR_BAD_ARG, "gex_Client_Init was given NULL");
    error = pshm_gasnet_init_client(configuration, name, flags);
    if (error) return error;
    *client = &pshm_gasnet_client;
    *ep = &pshm_gasnet_endpoint;
    *tm = pshm_gasnet_world();
    return GASNET_OK;
}

/* As a macro, it sees the release that gasnetex.h sets. */
#define gex_Client_Init(...) pshm_gasnet_start_client("$GASNetConfig: (pshm) " GASNET_CONFIG_STRING " $", __VA_ARGS__)

PSHM_GASNET_INLINE int gex_EP_Create(gex_EP_t *ep, gex_Client_t client, gex_EP_Capabilities_t uses, gex_Flags_t flags) {
    (void)ep, (void)client, (void)uses, (void)flags;
    return pshm_gasnet_refuse(GASNET_ERR_RESOURCE, "a process has only one endpoint, as GASNET_MAXEPS says");
}

/* The job, which is one neighbourhood on one host */

#define gex_System_QueryJobRank() gasnet_mynode()
#define gex_System_QueryJobSize() gasnet_nodes()

PSHM_GASNET_INLINE int gex_System_GetVerboseErrors(void) {
    return __atomic_load_n(&pshm_gasnet_is_verbose, __ATOMIC_RELAXED);
}

PSHM_GASNET_INLINE void gex_System_SetVerboseErrors(int is_verbose) {
    __atomic_store_n(&pshm_gasnet_is_verbose, is_verbose, __ATOMIC_RELAXED);
}

PSHM_GASNET_INLINE void gex_System_QueryMyPosition(gex_Rank_t *neighbourhoods, gex_Rank_t *neighbourhood,
                                                   gex_Rank_t *hosts, gex_Rank_t *host) {
    if (neighbourhoods) *neighbourhoods = 1;
    if (neighbourhood) *neighbourhood = 0;
    if (hosts) *hosts = 1;
    if (host) *host = 0;
}

/* Threads. Handlers run only on the client's, so there are none to defer. */

#ifdef GASNET_SEQ
#define gex_System_QueryMaxThreads() ((uint64_t)1)
#else
#define gex_System_QueryMaxThreads() ((uint64_t)INT_MAX)
#endif

#define GASNET_HIDDEN_AM_CONCURRENCY_LEVEL 0
#define gex_System_QueryHiddenAMConcurrencyLevel() GASNET_HIDDEN_AM_CONCURRENCY_LEVEL

#define GEX_THREAD_ROLE_RCV (1U << 0)
#define GEX_THREAD_ROLE_SND (1U << 1)

typedef struct {
    const char *gex_device_list;
    unsigned int gex_thread_roles;
    void *(*gex_progress_fn)(void *);
    void *gex_progress_arg;
} gex_ProgressThreadInfo_t;

PSHM_GASNET_INLINE int gex_System_QueryProgressThreads(gex_Client_t client, unsigned int *count,
                                                       const gex_ProgressThreadInfo_t **threads, gex_Flags_t flags) {
    if (!client || !count || !threads || flags) {
        return pshm_gasnet_refuse(GASNET_ERR_BAD_ARG, "gex_System_QueryProgressThreads was given NULL, or flags");
    }
    if (!(client->flags & GEX_FLAG_DEFER_THREADS)) {
        return pshm_gasnet_refuse(GASNET_ERR_RESOURCE, "gex_Client_Init was not given GEX_FLAG_DEFER_THREADS");
    }
    *count = 0;
    *threads = NULL;
    return GASNET_OK;
}

typedef gasnet_hsl_t gex_HSL_t;
#define GEX_HSL_INITIALIZER GASNET_HSL_INITIALIZER
#define gex_HSL_Init gasnet_hsl_init
#define gex_HSL_Destroy gasnet_hsl_destroy
#define gex_HSL_Lock gasnet_hsl_lock
#define gex_HSL_Unlock gasnet_hsl_unlock
#define gex_HSL_Trylock gasnet_hsl_trylock
