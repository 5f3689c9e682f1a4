//! The works on a channel on a GPU.

use pshm::Endpoint;
use pshm::gpu::Devices;

use super::channels::{channel, check, wait};
use super::error::Result;
use super::measure::Trial;

/// Rank 0 calls with a frame, and rank 1 answers with a word. If it `is_used`, a kernel fills the frame, and rank 1 reads its
/// last byte.
pub fn round_trip(endpoint: &Endpoint, bytes: usize, is_used: bool, is_simulated: bool) -> Result<Trial<'_>> {
    let (rank, partner) = (endpoint.rank(), 1 % endpoint.size());
    let service = channel(endpoint, bytes)?;
    if rank > partner {
        return Ok(Trial { ends_at_rank_0: true, ..Trial::each_step(|_| Ok(())) });
    }
    let device = if is_simulated { Devices::simulated(1) } else { Devices::cuda() }?.open("0")?;
    let (service, stream) = (service.on_gpu(&device), device.stream()?);
    let client = (rank == 0).then(|| service.client::<u64, u64>()).transpose()?;
    let server = (rank == partner).then(|| service.server::<u64, u64>()).transpose()?;
    let trial = Trial::each_step(move |step| {
        let mut call = None;
        if let Some(client) = &client {
            let mut frame = wait!(endpoint, client.loan_gpu(bytes));
            *frame = step;
            if is_used {
                frame.gpu(&stream)?.fill(step as u8)?;
            }
            call = Some(client.publish(frame)?);
        }
        if let Some(server) = &server {
            let (frame, mut last) = (wait!(endpoint, server.recv()), [step as u8]);
            if is_used && bytes != 0 {
                frame.gpu(&stream)?.read(bytes - 1, &mut last)?;
            }
            check(*frame == step && frame.gpu_len() == bytes && last == [step as u8], 0)?;
            wait!(endpoint, frame.send(&step));
            frame.finish();
        }
        match &mut call {
            Some(call) => check(*wait!(endpoint, call.recv()) == step, partner),
            None => Ok(()),
        }
    });
    Ok(Trial { ends_at_rank_0: true, ..trial })
}
