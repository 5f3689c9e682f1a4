//! What the public types promise besides their methods. A new private field must not take it away.

use std::error::Error as StdError;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pshm::channel::{self, Call, Channel, Client, Loan, Notifier, Receiver, Sample, Sender, Server};
use pshm::gpu::{Copier, Device, DeviceBuffer, EngineGuard, HostBuffer, Lease, Partition, Task, TaskState, Token};
use pshm::store::{Array, Barrier, Block, Condvar, Mutex, Mutexes, Object, Queue};
use pshm::{ActiveMessage, Builder, Endpoint, Error, Events, Kept, Message, Outgoing, Progress, Request, Reserved};
use pshm::{AnyOperation, Operation, Receipt, SharedBuffer, SharedBytes, Store, Tags, Team, Unsent, Window};
use pshm::{gpu, store};
use static_assertions::{assert_impl_all, assert_not_impl_any};

macro_rules! assert_shareable {
    ($($type:ty),*) => {$(assert_impl_all!($type: Send, Sync, std::fmt::Debug);)*};
}

assert_shareable!(Endpoint, Builder, Events, Progress, Message<'_>, Kept, SharedBuffer, Window, SharedBytes);
assert_shareable!(Store, Block, Object<u8>, Array<u8>, Mutex<u8>, Mutexes<u8>, Condvar, Barrier, Queue<u8>);
assert_shareable!(Partition, Lease, Task, Token<'_>, EngineGuard<'_>, Device, DeviceBuffer, HostBuffer<'_>, TaskState);
assert_shareable!(Team<'_>, Operation<'_, Kept>, Operation<'_, (Vec<u8>, Receipt)>, AnyOperation<'_>, Receipt, Tags);
assert_shareable!(Channel, Sender<[u8]>, Receiver<[u8]>, Loan<[u8]>, Sample<[u8]>, Notifier);
assert_shareable!(Client<[u8], u8>, Call<[u8]>, Server<u8, [u8]>, channel::Request<[u8], [u8]>);
assert_shareable!(gpu::Stream, store::RwLock<u8>, store::Semaphore, store::MessageQueue);
assert_shareable!(store::ReadOnlyStore, store::ReadOnlyArray<u8>);
assert_impl_all!(Operation<'_, Kept>: Future, Unpin);
assert_impl_all!(Copier: Send);
assert_impl_all!([u8; 257]: store::Stored);
assert_impl_all!(Error: StdError, Send, Sync, Clone, Eq);
assert_impl_all!(Unsent: StdError, Send, Sync, Into<Error>);

// These belong to the thread that holds their queue.
assert_not_impl_any!(Reserved<'_>: Send, Sync);
assert_not_impl_any!(Outgoing<'_>: Send, Sync);
assert_not_impl_any!(Request<'_>: Send, Sync);
assert_not_impl_any!(ActiveMessage<'_>: Send, Sync);
assert_not_impl_any!(store::ReadGuard<'_, u8>: Send);
assert_not_impl_any!(store::WriteGuard<'_, u8>: Send);

/// Tools that compare releases cannot see through `impl Attempt`.
#[test]
fn a_channels_waits_can_be_spawned() {
    fn spawnable(_: impl IntoFuture<IntoFuture: Send> + Send) {}
    let channel = Channel::named(format!("spawnable-{}", std::process::id()));
    let (client, server) = (channel.client::<u8, u8>().unwrap(), channel.server::<u8, u8>().unwrap());
    spawnable(client.call(&1));
    spawnable(client.loan());
    spawnable(server.recv());
    assert_eq!(server.recv().wait_by(pshm::Deadline::NOW).err(), Some(Error::WouldBlock));
}

#[test]
fn a_lock_error_can_be_boxed_for_another_thread() {
    let folder = tempfile::tempdir().unwrap();
    let mutex = Store::create(folder.path().join("store"), 4096).unwrap().mutex("count", || 7_u8).unwrap();
    let read = || -> Result<u8, Box<dyn StdError + Send + Sync>> { Ok(*mutex.lock()?) };
    assert_eq!(read().unwrap(), 7);
    catch_unwind(AssertUnwindSafe(|| mutex.lock().map(|_held| panic!("while holding it")).is_ok())).unwrap_err();
    assert_eq!(read().unwrap_err().downcast_ref(), Some(&Error::OwnerDied));
}
