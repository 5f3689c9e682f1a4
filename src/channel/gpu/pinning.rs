//! Pinning the samples of a channel on the host.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::channel::board::{Board, SAMPLES};
use crate::channel::format::PIN_BYTE;
use crate::channel::{Client, Receiver, Sender, Server};
use crate::gpu::Pinnable;
use crate::gpu::device::pinned::sealed::Mapped;
use crate::os::named::Access;
use crate::os::pause::Pause;
use crate::{Error, Result};

/// For a member that has been stopped while it trims.
const PATIENCE: Duration = Duration::from_secs(10);

impl Board {
    fn arenas(&self) -> (*mut u8, usize) {
        let (start, len) = (self.plan.arena(SAMPLES), self.plan.len - self.plan.arena(SAMPLES));
        (self.home.whole.pointer(start, len).as_ptr(), len)
    }

    /// Puts memory behind all samples, which stays for as long as the result does.
    fn keep_pages(self: &Arc<Self>) -> Result<Box<dyn Send + Sync>> {
        self.origin.check()?;
        if self.plan.is_on_gpu {
            return Err(Error::Misuse("the channel's samples are on a GPU already; pin only a channel on the host"));
        }
        if self.home.hold.is_some() {
            return Ok(Box::new(self.clone()));
        }
        let (file, mut pause, mut patience) = (self.home.file.open_again()?, Pause::default(), PATIENCE.into());
        while !file.try_lock(PIN_BYTE, Access::Shared)? {
            pause
                .take(&mut patience)
                .map_err(|error| error.after("pinning waited for a member that is giving pages back"))?;
        }
        for pool in 0..self.settings.kind.pools() {
            self.arena(pool).state.reached.fetch_max(self.plan.arena_len() as u64, Relaxed);
            // Or trimming would take the gaps for bare, and leave their pages after the pin.
            self.arena(pool).outdate();
        }
        file.reserve_part(self.plan.arena(SAMPLES), self.arenas().1)?;
        Ok(Box::new((file, self.clone())))
    }
}

macro_rules! pinnable {
    ($($end:ident<$($payload:ident),*>),*) => {$(
        impl<$($payload: ?Sized),*> Pinnable for &$end<$($payload),*> {}
        impl<$($payload: ?Sized),*> Mapped for &$end<$($payload),*> {
            fn range(&self) -> (*mut u8, usize) {
                self.member.board.arenas()
            }

            fn anchor(&self) -> Result<Option<Box<dyn Send + Sync>>> {
                self.member.board.keep_pages().map(Some)
            }
        }
    )*};
}
pinnable!(Sender<T>, Receiver<T>, Client<Q, A>, Server<Q, A>);
