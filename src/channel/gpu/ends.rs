//! What the ends of a channel on a GPU can do besides.

use std::sync::Arc;

use super::bytes::ON_HOST;
use crate::channel::member::Member;
use crate::channel::settings::HEADER_ROOM;
use crate::channel::stall::Tried;
use crate::channel::{Attempt, Client, Loan, Payload, Receiver, Request, Sender, Server, Waiting};
use crate::error::SAMPLE_LENGTH;
use crate::gpu::Device;
use crate::{Error, Result};

impl Member {
    fn check_gpu_len(&self, len: usize) -> Result<()> {
        self.order.as_ref().ok_or(ON_HOST)?;
        Error::at_most(SAMPLE_LENGTH, len, self.board.plan.largest)
    }

    fn try_loan_gpu<T: ?Sized>(self: &Arc<Self>, len: usize) -> Tried<Loan<T>> {
        self.check_gpu_len(len)?;
        let shape = &self.board.settings.shapes[self.pool()];
        self.try_loan(if shape.is_slice { HEADER_ROOM / shape.size * shape.size } else { shape.size }, len)
    }
}

impl<T: Payload + ?Sized> Sender<T> {
    /// Borrows `len` bytes on the channel's GPU, and a header. One that is a slice has 256 bytes until it is truncated.
    pub fn loan_gpu(&self, len: usize) -> Waiting<'_, impl Attempt<Output = Loan<T>>> {
        self.member.waiting(move |_| self.member.try_loan_gpu(len))
    }
}

impl<Q: Payload + ?Sized, A: ?Sized> Client<Q, A> {
    /// As [`Sender::loan_gpu`], for a call.
    pub fn loan_gpu(&self, len: usize) -> Waiting<'_, impl Attempt<Output = Loan<Q>>> {
        self.member.waiting(move |_| self.member.try_loan_gpu(len))
    }
}

impl<Q: ?Sized, A: Payload + ?Sized> Request<Q, A> {
    /// As [`Sender::loan_gpu`], for an answer.
    pub fn loan_gpu(&self, len: usize) -> Waiting<'_, impl Attempt<Output = Loan<A>>> {
        self.member().waiting(move |_| {
            self.member().check_gpu_len(len)?;
            self.check_client_has_room(len)?;
            self.member().try_loan_gpu(len)
        })
    }
}

macro_rules! device_of {
    ($($end:ident<$($payload:ident),*>),*) => {$(
        impl<$($payload: ?Sized),*> $end<$($payload),*> {
            /// The channel's GPU, if it is on one.
            pub fn device(&self) -> Option<&Device> {
                self.member.board.gpu.as_ref().map(|pool| &pool.device)
            }
        }
    )*};
}
device_of!(Sender<T>, Receiver<T>, Client<Q, A>, Server<Q, A>);
