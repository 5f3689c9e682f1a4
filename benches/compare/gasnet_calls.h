/* The calls that am.c makes, through GASNet-EX if EX is defined, and otherwise through GASNet-1. */
#include <gasnet.h>
#include <gasnet_coll.h>

static gex_TM_t team;

#ifdef EX
#define request(to, handler, data, bytes) gex_AM_RequestMedium0(team, to, handler, data, bytes, GEX_EVENT_NOW, 0)
#define reply(token, handler, data, bytes) gex_AM_ReplyMedium0(token, handler, data, bytes, GEX_EVENT_NOW, 0)

static void barrier(void) { gex_Event_Wait(gex_Coll_BarrierNB(team, 0)); }
#else
#define request gasnet_AMRequestMedium0
#define reply gasnet_AMReplyMedium0

static void barrier(void) {
  gasnet_barrier_notify(0, GASNET_BARRIERFLAG_ANONYMOUS);
  gasnet_barrier_wait(0, GASNET_BARRIERFLAG_ANONYMOUS);
}
#endif

static void add_up(float *values, size_t count) {
  gex_Event_Wait(gex_Coll_ReduceToAllNB(team, values, values, GEX_DT_FLT, sizeof *values, count, GEX_OP_ADD, 0, 0, 0));
}
