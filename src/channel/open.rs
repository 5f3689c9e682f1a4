//! Describing a channel, and opening its ends.

use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use super::client::Client;
use super::format::Role;
use super::gpu::GpuChoice;
use super::meeting;
use super::member::Member;
use super::payload::{Cast, Payload};
use super::receiver::Receiver;
use super::sender::Sender;
use super::server::Server;
use super::settings::{Kind, LEAST_ALIGN, LEAST_GPU_ALIGN, Settings, Shape};
use crate::gpu::{Device, Devices};
use crate::os::Context;
use crate::os::descriptor::{Descriptor, InChild};
use crate::store::Type;
use crate::{Deadline, Error, Result, Store};

const DEFAULT_CAPACITY: usize = 1024;
const DEFAULT_MEMORY: usize = 256 << 20;
const DEFAULT_RETRIES: u32 = 3;
const DEFAULT_OPEN_TIMEOUT: Duration = Duration::from_secs(60);

/// A channel's name and settings, from which its ends are opened. The [module](super) has an example.
///
/// Whoever opens it first creates it, with the defaults for what is not given. A later member takes what it does not give from
/// the channel, and gets an error that shows both for what differs. So where any member may come first, give all the same.
#[derive(Debug, Clone)]
#[must_use]
pub struct Channel {
    name: OsString,
    store: Option<Store>,
    file: Option<Arc<Descriptor>>,
    capacity: Option<usize>,
    memory: Option<usize>,
    align: Option<usize>,
    history: Option<usize>,
    drop_oldest: Option<bool>,
    retries: Option<u32>,
    group: Option<u32>,
    gpu: GpuChoice,
    open_timeout: Duration,
    /// For samples or calls, and for answers.
    types: [Typing; 2],
}

#[derive(Debug, Clone)]
enum Typing {
    OfTheEnd,
    /// In these two, the end's own type is `[u8]`.
    Given(Shape),
    Any,
}

impl Channel {
    /// A channel that needs no file, and goes with its last member.
    ///
    /// The name has up to 80 bytes, and is private to the user. One with a `/` is the path of a socket, for containers that
    /// share only its folder.
    pub fn named(name: impl AsRef<OsStr>) -> Self {
        Self {
            name: name.as_ref().into(),
            store: None,
            file: None,
            capacity: None,
            memory: None,
            align: None,
            history: None,
            drop_oldest: None,
            retries: None,
            group: None,
            gpu: GpuChoice::Host,
            open_timeout: DEFAULT_OPEN_TIMEOUT,
            types: [Typing::OfTheEnd, Typing::OfTheEnd],
        }
    }

    /// A channel in a store, which keeps it and its samples until it is [destroyed](Store::destroy).
    ///
    /// It takes all of its [`memory`](Self::memory) there at once, and about 700 KiB more; a service, 1.2 MiB.
    pub fn in_store(store: &Store, name: &str) -> Self {
        Self { store: Some(store.clone()), ..Self::named(name) }
    }

    /// How many samples may wait for a receiver: from 1 to 2^20. The default is 1,024, or the history if that is longer.
    pub fn capacity(self, samples: usize) -> Self {
        Self { capacity: Some(samples), ..self }
    }

    /// The most bytes that its samples take together: up to 1 TiB, and 256 MiB by default. Only what is used is allocated.
    ///
    /// One sample can have all of it. In a service it can have a quarter, and in a topic that drops an eighth.
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// Aligns samples to a power of two, up to 4,096. They always are to 64, and to their type.
    pub fn align(self, bytes: usize) -> Self {
        Self { align: Some(bytes), ..self }
    }

    /// Has a topic give a new subscriber its last samples, up to this many. They give way when memory is short.
    pub fn history(self, samples: usize) -> Self {
        Self { history: Some(samples), ..self }
    }

    /// Has a topic's slow subscriber lose its oldest samples. By default it makes the publishers wait.
    pub fn drop_oldest(self, drops: bool) -> Self {
        Self { drop_oldest: Some(drops), ..self }
    }

    /// How often a work queue gives a sample to another worker after one has died with it: up to 63, and 3 by default.
    pub fn retries(self, retries: u32) -> Self {
        Self { retries: Some(retries), ..self }
    }

    /// Lets in the users of a Unix group. Every member must give it. In a store, the store's own group decides.
    pub fn group(self, group_id: u32) -> Self {
        Self { group: Some(group_id), ..self }
    }

    /// Keeps the samples in this GPU's memory, of which it takes all of its [`memory`](Self::memory) at once.
    ///
    /// The ends' types are then those of a header on the host, of up to 256 bytes. Borrow with [`loan_gpu`](Sender::loan_gpu),
    /// and reach the bytes with [`Loan::gpu`](super::Loan::gpu) and [`Sample::gpu`](super::Sample::gpu). Every member gives this,
    /// or [`on_any_gpu`](Self::on_any_gpu).
    pub fn on_gpu(self, device: &Device) -> Self {
        Self { gpu: GpuChoice::This(device.clone()), ..self }
    }

    /// As [`on_gpu`](Self::on_gpu), on whichever of these the channel is. A new one is on the first.
    pub fn on_any_gpu(self, devices: &Devices) -> Self {
        Self { gpu: GpuChoice::Any(devices.clone()), ..self }
    }

    /// How long opening may wait, as it does while all members are stopped. The default is 60 seconds.
    pub fn open_timeout(self, timeout: Duration) -> Self {
        Self { open_timeout: timeout, ..self }
    }

    /// For ends of `[u8]` whose true type is known only at run time. `which` is 0 for samples or calls, and 1 for answers.
    #[doc(hidden)]
    pub fn of_type(mut self, which: usize, name: &str, size: usize, align: usize, is_slice: bool) -> Result<Self> {
        Type::new(name, size, align)?;
        self.types[which] = Typing::Given(Shape { name: name.as_bytes().into(), size, align, is_slice });
        Ok(self)
    }

    /// For ends of `[u8]` that take the channel's types, whatever they are. A new channel carries bytes.
    #[doc(hidden)]
    pub fn of_any_type(self) -> Self {
        Self { types: [Typing::Any, Typing::Any], ..self }
    }

    /// A work queue of bytes that has no name, and lasts while any process has this descriptor or an end.
    #[doc(hidden)]
    pub fn create_queue_file(&self) -> Result<OwnedFd> {
        let settings = self.settings(Kind::WorkQueue, [<[u8]>::shape(), <()>::shape()])?;
        meeting::create(&self.name, &settings, false)?.get()?.try_clone_to_owned().to("keep a queue's file")
    }

    /// The channel behind a descriptor from [`create_queue_file`](Self::create_queue_file), in any process.
    #[doc(hidden)]
    pub fn in_file(self, file: BorrowedFd<'_>) -> Result<Self> {
        let file = Descriptor::new(InChild::Closed, || file.try_clone_to_owned()).to("keep a queue's file")?;
        Ok(Self { file: Some(file.into()), ..self })
    }

    /// Has opening give up at a deadline. `None` if that only tries, which opening cannot.
    #[doc(hidden)]
    pub fn open_deadline(self, mut deadline: Deadline) -> Option<Self> {
        (!deadline.is_now()).then(|| self.open_timeout(deadline.remaining().unwrap_or(Duration::MAX)))
    }

    /// Joins a topic, to publish.
    pub fn publisher<T: Payload + ?Sized>(&self) -> Result<Sender<T>> {
        Ok(Sender { member: self.join(Role::Publisher, [T::shape(), <()>::shape()])?, _values: PhantomData })
    }

    /// Joins a topic, to get its history and every sample from now on.
    pub fn subscriber<T: Payload + ?Sized>(&self) -> Result<Receiver<T>> {
        self.join(Role::Subscriber, [T::shape(), <()>::shape()]).map(Receiver::new)
    }

    /// Joins a work queue, to send.
    pub fn producer<T: Payload + ?Sized>(&self) -> Result<Sender<T>> {
        Ok(Sender { member: self.join(Role::Producer, [T::shape(), <()>::shape()])?, _values: PhantomData })
    }

    /// Joins a work queue, to take samples.
    pub fn worker<T: Payload + ?Sized>(&self) -> Result<Receiver<T>> {
        self.join(Role::Worker, [T::shape(), <()>::shape()]).map(Receiver::new)
    }

    /// Joins a service, to call with `Q` and get answers of `A`.
    pub fn client<Q: Payload + ?Sized, A: Payload + ?Sized>(&self) -> Result<Client<Q, A>> {
        Ok(Client { member: self.join(Role::Client, [Q::shape(), A::shape()])?, _values: PhantomData })
    }

    /// Joins a service, to take calls of `Q` and answer with `A`.
    pub fn server<Q: Payload + ?Sized, A: Payload + ?Sized>(&self) -> Result<Server<Q, A>> {
        self.join(Role::Server, [Q::shape(), A::shape()]).map(Server::new)
    }

    fn join(&self, role: Role, shapes: [Shape; 2]) -> Result<Arc<Member>> {
        let (ours, mut deadline) = (self.settings(Kind::of(role), shapes)?, Deadline::from(self.open_timeout));
        deadline.remaining();
        let lease = match (&self.store, &self.file) {
            (_, Some(file)) => meeting::in_file(&self.name, file),
            (None, _) => meeting::at_door(&self.name, deadline, &ours, &self.gpu),
            (Some(store), _) => meeting::in_store(store, &self.name.to_string_lossy(), deadline, &ours),
        };
        let joined = lease.and_then(|lease| {
            self.compare(&ours, &lease.board().settings)?;
            Member::join(lease, role)
        });
        joined.inspect_err(Error::trace)
    }

    /// Those of a new channel.
    fn settings(&self, kind: Kind, mut shapes: [Shape; 2]) -> Result<Settings> {
        let misplaced = [
            (self.history.is_some() && kind != Kind::Topic, "only a topic has a history; leave that setting out"),
            (self.drop_oldest.is_some() && kind != Kind::Topic, "only a topic can drop; leave that setting out"),
            (self.retries.is_some() && kind != Kind::WorkQueue, "only a work queue retries; leave that setting out"),
            (self.group.is_some() && self.store.is_some(), "a channel in a store has the store's group; give it there"),
            (
                self.gpu.name().is_some() && self.store.is_some(),
                "a store cannot keep a GPU's memory; open the channel by name",
            ),
        ];
        misplaced.iter().find(|(is_wrong, _)| *is_wrong).map_or(Ok(()), |(_, cause)| Err(Error::Misuse(cause)))?;
        for (shape, typing) in shapes.iter_mut().zip(&self.types).take(kind.pools()) {
            Type::new(&String::from_utf8_lossy(&shape.name), shape.size, shape.align)?;
            match typing {
                Typing::OfTheEnd => {}
                _ if *shape != <[u8]>::shape() => return Err(Error::Misuse("only an end of bytes takes another type")),
                Typing::Given(given) => *shape = given.clone(),
                Typing::Any => {}
            }
        }
        let (asked, history) = (self.align.unwrap_or(LEAST_ALIGN), self.history.unwrap_or(0));
        let least = if self.gpu.name().is_some() {
            LEAST_GPU_ALIGN
        } else {
            LEAST_ALIGN.max(shapes[0].align).max(shapes[1].align)
        };
        let settings = Settings {
            kind,
            capacity: self.capacity.unwrap_or(DEFAULT_CAPACITY.max(history)),
            memory: self.memory.unwrap_or(DEFAULT_MEMORY),
            align: if asked.is_power_of_two() { asked.max(least) } else { asked },
            history,
            drops: self.drop_oldest.unwrap_or(false),
            retries: self.retries.unwrap_or(if kind == Kind::WorkQueue { DEFAULT_RETRIES } else { 0 }),
            group: self.group,
            gpu: self.gpu.name().map(String::from),
            shapes,
        };
        settings.check().map(|()| settings)
    }

    fn compare(&self, ours: &Settings, theirs: &Settings) -> Result<()> {
        let differs =
            |pool: usize| !matches!(self.types[pool], Typing::Any) && ours.shapes[pool] != theirs.shapes[pool];
        if ours.kind != theirs.kind || (0..ours.kind.pools()).any(differs) {
            let describe = |Settings { kind, shapes: [first, second], .. }: &Settings| match kind {
                Kind::Service => format!("a service from {first} to {second}"),
                _ => format!("a {} of {first}", kind.name()),
            };
            return Err(Error::WrongType(
                format!("{:?} is {}, not {}", self.name, describe(theirs), describe(ours)).into(),
            ));
        }
        Error::same("capacity", &self.capacity, &theirs.capacity)?;
        Error::same("memory", &self.memory, &theirs.memory)?;
        Error::same("align", &self.align.and(Some(ours.align)), &theirs.align)?;
        Error::same("history", &self.history, &theirs.history)?;
        Error::same("drop_oldest", &self.drop_oldest, &theirs.drops)?;
        Error::same("retries", &self.retries, &theirs.retries)?;
        Error::same("group", &Some(ours.group), &theirs.group)
    }
}
