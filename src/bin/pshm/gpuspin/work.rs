//! What a job does on the GPU that it was granted.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use pshm::Store;
use pshm::gpu::{Copier, Devices, Engine, Migration, Partition, TaskState, Token};

use super::data::Data;
use super::device::Gpu;
use super::error::{Result, blame};
use super::log::{Activity, Log, Resource};
use super::options::Options;

pub struct Work {
    /// In the partition's order.
    gpus: Vec<Gpu>,
    pub data: Data,
    state: TaskState,
    /// The GPU that has the state.
    state_on: Option<usize>,
    kernel_time: Duration,
    copier: Copier,
    chunks: mpsc::Receiver<(Instant, Instant)>,
    /// The engines for copies in and out.
    copy_engines: [&'static str; 2],
    takes_locks: bool,
}

impl Work {
    pub fn set_up(
        store: &Store,
        devices: &Devices,
        partition: &Partition,
        has_one_copy_engine: bool,
        options: &Options,
        kernel_time: Duration,
    ) -> Result<Self> {
        let gpus = partition.gpus().iter().map(|name| Gpu::open(store, devices, name, options));
        let mut gpus = gpus.collect::<Result<Vec<_>>>()?;
        let data = Data::new(options, &gpus[0].device)?;
        gpus.iter_mut().try_for_each(|gpu| gpu.load(&data))?;
        let (mut copier, (copied, chunks)) = (Copier::new(options.chunk_bytes).map_err(blame("-Z"))?, mpsc::channel());
        copier.on_hold(move |chunk| _ = copied.send((chunk.start, chunk.end)));
        let migration = if options.through_host { Migration::ThroughHost } else { Migration::Direct };
        Ok(Self {
            gpus,
            data,
            state: TaskState::new(options.state_bytes, migration),
            state_on: None,
            kernel_time,
            copier,
            chunks,
            copy_engines: if has_one_copy_engine { ["copy"; 2] } else { ["copy in", "copy out"] },
            takes_locks: !options.is_pool_only(),
        })
    }

    pub fn run(&mut self, gpu: usize, mut token: Option<&mut Token>, log: Log) -> Result<()> {
        let [engine_in, engine_out] = self.copy_engines;
        if !self.data.state.is_empty() {
            self.bring_state(gpu, token.as_deref_mut(), log)?;
        }

        let asked = Instant::now();
        self.copier.copy_in(token.as_deref_mut(), &mut self.gpus[gpu].buffer, self.data.input())?;
        self.log_chunks(log, asked, &[(gpu, engine_in)]);
        self.data.input_on = Some(gpu);

        let asked = Instant::now();
        let executing = token.as_deref_mut().map(|token| token.lock(Engine::Execute)).transpose()?;
        let began = Instant::now();
        let measured = self.gpus[gpu].device.run_kernel(self.kernel_time)?;
        if let Some(state) = self.state.buffer_mut() {
            self.data.stamp_state(log.job, state)?;
        }
        let ended = Instant::now();
        drop(executing);
        self.log_use(log, [asked, began, ended], &[(gpu, "execute")]);
        log.span(Activity::Kernel { measured }, began, ended);

        let asked = Instant::now();
        self.copier.copy_out(token, &self.gpus[gpu].buffer, self.data.output.bytes_mut())?;
        self.log_chunks(log, asked, &[(gpu, engine_out)]);
        Ok(())
    }

    /// The first job copies the state in. Later ones migrate it, if they are on another GPU.
    fn bring_state(&mut self, gpu: usize, mut token: Option<&mut Token>, log: Log) -> Result<()> {
        let ([engine_in, engine_out], asked) = (self.copy_engines, Instant::now());
        let device = &self.gpus[gpu].device;
        let has_migrated = self.state.bring_to(device, token.as_deref_mut(), &mut self.copier).map_err(blame("-T"))?;
        match (self.state_on.replace(gpu), self.state.buffer_mut()) {
            (Some(source), _) if has_migrated => {
                log.since(Activity::Migration, asked);
                self.log_chunks(log, asked, &[(source, engine_out), (gpu, engine_in)]);
            }
            (None, Some(state)) => {
                self.copier.copy_in(token, state, &self.data.state)?;
                self.log_chunks(log, asked, &[(gpu, engine_in)]);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn hold(&self, gpu: usize, resource: Resource) -> Activity {
        Activity::Hold { gpu: self.gpus[gpu].name.clone(), resource, locked: self.takes_locks }
    }

    fn log_chunks(&self, log: Log, mut asked: Instant, engines: &[(usize, &'static str)]) {
        for (began, ended) in self.chunks.try_iter() {
            self.log_use(log, [asked, began, ended], engines);
            asked = ended;
        }
    }

    fn log_use(&self, log: Log, [asked, began, ended]: [Instant; 3], engines: &[(usize, &'static str)]) {
        if self.takes_locks {
            log.span(Activity::EngineWait, asked, began);
        }
        engines.iter().for_each(|&(gpu, engine)| log.span(self.hold(gpu, Resource::Engine(engine)), began, ended));
    }

    /// Checks the last job's input and the state, which has been through every migration, and closes the GPUs.
    /// Returns the number of bytes verified in all.
    pub fn tear_down(self) -> Result<u64> {
        let Self { gpus, data, state, state_on, .. } = self;
        let mut verified = data.verified;
        if let Some((gpu, buffer)) = state_on.zip(state.buffer()) {
            verified += gpus[gpu].check("the task's state", buffer, &data.state)?;
        }
        if let Some(gpu) = data.input_on.map(|gpu| &gpus[gpu]) {
            verified += gpu.check("the last job's input", &gpu.buffer, data.input())?;
        }
        // These keep the GPUs open too.
        drop((data, state));
        gpus.into_iter().try_for_each(Gpu::close).map(|()| verified)
    }
}
