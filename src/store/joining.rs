//! Becoming a user of a store's file, in a forked child too, and leaving it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::format::{Header, MAGIC, Plan, UNLINK_BYTE, USERS_BYTE};
use super::members::Membership;
use super::{Inner, addresses};
use crate::os::fork::PerProcess;
use crate::os::memory::Region;
use crate::os::named::{Access, NamedFile};
use crate::{Deadline, Error, Result};

impl Inner {
    /// For a store that exists. The file has a share in the users' lock.
    pub(super) fn open(mut file: NamedFile, path: &Path, plan: Plan, deadline: Deadline) -> Result<Arc<Self>> {
        if file.len > plan.len {
            file.resize(plan.len)?;
        }
        file.fill_holes()?;
        let mut inner = Self::map_and_join(file, path, plan)?;
        inner.finish_growing(deadline)?;
        inner.drop_inherited_holds(deadline)?;
        Ok(inner.share())
    }

    pub(super) fn map_and_join(file: NamedFile, path: &Path, plan: Plan) -> Result<Self> {
        let whole = file.map_to_lend(path, plan.len)?;
        Self::join(file, whole, path, plan)
    }

    fn join(file: NamedFile, whole: Region, path: &Path, plan: Plan) -> Result<Self> {
        let header = whole.view::<Header>(0);
        Ok(Self {
            directory_lock: header.map(|header| &header.directory.lock),
            member: Membership::join(header, Arc::new(file))?,
            whole,
            plan,
            holds: Default::default(),
            allocations_until_sweep: 0.into(),
            path: path.into(),
            shares_in_kernel: Default::default(),
            on_loan: Default::default(),
            successor: Default::default(),
        })
    }

    fn drop_inherited_holds(&mut self, deadline: Deadline) -> Result<()> {
        if self.member.inherits_holds {
            self.directory(deadline)?.clear_inherited_holds()?;
            self.member.inherits_holds = false;
        }
        Ok(())
    }

    /// From now on its addresses lead to it.
    pub(super) fn share(self) -> Arc<Self> {
        let shared = Arc::new(self);
        shared.member.members.file.pass_on_with(&shared.whole);
        shared.whole.set_owner(Arc::<Self>::downgrade(&shared));
        shared
    }

    /// From now on every forked child keeps the mapping.
    pub(super) fn lend_all(&self) {
        self.on_loan.get_or_init(|| self.whole.lend().into());
    }

    /// Itself; or in a forked child, a membership of the child's own on the same mapping.
    pub(super) fn in_this_process(self: Arc<Self>) -> Result<Arc<Self>> {
        /// Two threads would take the same place, since they would lock it through the same open file.
        static JOINING: PerProcess<()> = PerProcess::new();
        if self.member.origin.is_here() {
            return Ok(self);
        }
        let alone = JOINING.lock();
        let successor = self.successor.get_or_try_init(|| self.join_as_child().map(Box::new))?.clone();
        drop(alone);
        successor.in_this_process()
    }

    fn join_as_child(&self) -> Result<Arc<Self>> {
        let (on_loan, file, header) =
            (self.whole.lend(), self.member.members.file.inherit()?, &self.member.members.header);
        // A child that has dropped its handles finds zeros. One that has outlived all users may find the store grown.
        let is_same = || header.magic.load(Relaxed) == MAGIC && header.size.load(Relaxed) == self.plan.size as u64;
        if !(is_same() && file.try_lock(USERS_BYTE, Access::Shared)? && is_same()) {
            file.try_lock(USERS_BYTE, Access::None)?;
            return Err(Error::Forked);
        }
        let mut inner = Self::join(file, self.whole.clone(), &self.path, self.plan)?;
        inner.on_loan.get_or_init(|| on_loan.into());
        // If a stopped process is in the way, a dead one's holds only stay for longer.
        _ = inner.drop_inherited_holds(Deadline::NOW);
        Ok(inner.share())
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        addresses::forget_all();
        let Membership { members, place, origin, inherits_holds, .. } = &self.member;
        if !origin.is_here() {
            return;
        }
        self.shares_in_kernel.release_all(&members.file);
        members.header.members[*place].may_hold.store((*inherits_holds).into(), Relaxed);
        // Of several that leave at once, the last to let go gets the lock, or finds that one has.
        let is_last = || {
            members.file.try_lock(USERS_BYTE, Access::None).and(members.file.try_lock(USERS_BYTE, Access::Exclusive))
        };
        if members.header.temporary.load(Relaxed) != 0 && is_last() == Ok(true) {
            _ = members.file.unlink(&self.path, UNLINK_BYTE);
        }
    }
}
