//! Making and destroying teams. They need no scratch space, so what the client gives is only kept for it.

use std::ffi::{c_int, c_void};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::Relaxed};

use pshm::{Endpoint, Team, checker};

use crate::gasnet::fatal::{endpoint, fatal, give_up, valid};
use crate::gasnet::state::JOB;
use crate::native::boundary::slice;

/// As in `gasnet_fwd.h`.
const RANK_INVALID: u32 = u32::MAX;
const RANK_IS_JOB_RANK: u32 = 1 << 13;

/// `gex_Memvec_t`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Span {
    pub address: usize,
    pub len: usize,
}

/// `gex_EP_Location_t`
#[repr(C)]
struct Location {
    rank: u32,
    endpoint_index: u16,
}

/// What a `gex_TM_t` points to. The header knows the fields up to `scratch`.
#[repr(C)]
pub struct Member {
    size: u32,
    rank: u32,
    /// Points into `tables`: each member's rank in the job, and after those each node's rank in the team.
    job_ranks: AtomicPtr<u32>,
    data: AtomicPtr<c_void>,
    flags: u32,
    /// Only the header uses it.
    scratch: [AtomicUsize; 2],
    tables: Vec<u32>,
    /// `None` in the pair.
    team: Option<Team<'static>>,
    /// The same on all members. It keeps apart equal teams that threads make at once from different parents.
    next_name: AtomicU64,
}

impl Member {
    fn new(team: Team<'static>, name: u64, flags: u32) -> Self {
        let mut tables = vec![RANK_INVALID; team.size() + job().size()];
        for (rank, &job_rank) in team.members().iter().enumerate() {
            (tables[rank], tables[team.size() + job_rank]) = (job_rank as u32, rank as u32);
        }
        Self {
            size: team.size() as u32,
            rank: team.rank() as u32,
            job_ranks: tables.as_mut_ptr().into(),
            data: AtomicPtr::default(),
            flags,
            scratch: Default::default(),
            tables,
            team: Some(team),
            next_name: name.into(),
        }
    }

    fn of_all_nodes() -> Self {
        Self::new(job().world(), 0, 0)
    }

    fn name_a_child(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(self.next_name.fetch_add(1, Relaxed))
    }
}

/// The team of a collective call.
#[inline(always)]
pub fn team_of(member: Option<&Member>) -> &Team<'static> {
    let team = member.and_then(|member| member.team.as_ref());
    team.unwrap_or_else(|| fatal("a collective call needs a team, not GEX_TM_INVALID or a pair"))
}

/// Queries need not wait for `gasnet_attach`.
fn job() -> &'static Endpoint {
    &JOB.get().unwrap_or_else(|| fatal("call gex_Client_Init or gasnet_init first")).endpoint
}

#[unsafe(no_mangle)]
pub extern "C" fn pshm_gasnet_world() -> &'static Member {
    static WORLD: LazyLock<Member> = LazyLock::new(Member::of_all_nodes);
    &WORLD
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_bad_rank(rank: u32, size: u32) -> ! {
    fatal(format_args!("there is no rank {rank} among {size}"))
}

/// With one endpoint in each process, there is one pair.
#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_pair() -> &'static Member {
    static PAIR: LazyLock<Member> = LazyLock::new(|| Member { team: None, ..Member::of_all_nodes() });
    &PAIR
}

/// Gives NULL unless the caller `takes_part`.
#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_split(
    parent: Option<&Member>,
    takes_part: c_int,
    colour: c_int,
    key: c_int,
    flags: u32,
) -> Option<Box<Member>> {
    let _library = checker::enter_library();
    let checked = || u32::try_from(colour).unwrap_or_else(|_| fatal("gex_TM_Split's color is negative"));
    let team = team_of(parent).split((takes_part != 0).then(checked), key.into());
    let name = parent?.name_a_child();
    Some(Member::new(team.unwrap_or_else(|error| give_up(error))?, name, flags).into())
}

/// Gives NULL for no `locations`.
///
/// # Safety
/// There are `count` of them.
#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_create_team(
    parent: Option<&Member>,
    locations: *const Location,
    count: usize,
    flags: u32,
) -> Option<Box<Member>> {
    let _library = checker::enter_library();
    let (candidates, name) = (team_of(parent).members(), parent?.name_a_child());
    // SAFETY: by the caller's promise.
    let locations = valid(unsafe { slice(locations, count, "args") });
    let job_rank = |&Location { rank, endpoint_index }: &Location| {
        let as_given = rank as usize;
        let found = if flags & RANK_IS_JOB_RANK == 0 {
            candidates.get(as_given).copied()
        } else {
            parent?.tables[candidates.len()..].get(as_given).filter(|&&rank| rank != RANK_INVALID).map(|_| as_given)
        };
        found.filter(|_| endpoint_index == 0)
    };
    let Some(ranks) = locations.iter().map(job_rank).collect::<Option<Vec<_>>>() else {
        fatal("gex_TM_Create was given an endpoint that is not in the parent team")
    };
    let team = (count != 0).then(|| endpoint().team_of(&ranks, name))?;
    Some(Member::new(team.unwrap_or_else(|error| give_up(error)), name, flags).into())
}

/// # Safety
/// Nothing else uses the team.
#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_destroy_team(member: *mut Member) {
    let _library = checker::enter_library();
    // SAFETY: by the caller's promise.
    team_of(unsafe { member.as_ref() });
    if std::ptr::eq(member, pshm_gasnet_world()) {
        fatal("the team of gex_Client_Init cannot be destroyed");
    }
    // SAFETY: all other teams are boxed.
    drop(unsafe { Box::from_raw(member) });
}
