//! A distributed hash table that counts words with active messages.
//!
//! `cargo build --examples && cargo run -- run -n 4 target/debug/examples/word_count README.md docs/*/*.md`
//!
//! The ranks share out the files; without any, rank 0 reads standard input. A word is any run of bytes between ASCII
//! white space, and its hash names the rank that counts it. Rank 0 prints the counts, largest first, and their sum.

use std::collections::HashMap;
use std::error::Error;
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{LazyLock, Mutex};

use pshm::{Endpoint, MAX_PAYLOAD, Peers, Request};

/// The payloads from one rank form a stream of words, each followed by a space. So a word may have any length.
const WORDS: u16 = 1;

/// This rank's part of the table.
#[derive(Default)]
struct Shard {
    counts: HashMap<Vec<u8>, u64>,
    /// By source, the start of a word that its next message continues.
    unfinished: HashMap<usize, Vec<u8>>,
}

static SHARD: LazyLock<Mutex<Shard>> = LazyLock::new(Mutex::default);

fn count_words(request: Request<'_>) {
    let Shard { counts, unfinished } = &mut *SHARD.lock().unwrap();
    let word = unfinished.entry(request.source()).or_default();
    for &byte in request.payload() {
        match byte {
            b' ' => *counts.entry(std::mem::take(word)).or_default() += 1,
            _ => word.push(byte),
        }
    }
}

/// Sends each word to its owner, many to a message.
fn scatter(endpoint: &Endpoint, input: impl BufRead) -> Result<(), Box<dyn Error>> {
    let send = |owner, batch: &[u8]| {
        batch.chunks(MAX_PAYLOAD).try_for_each(|part| endpoint.request(owner, WORDS).payload(part).send())
    };
    let (mut batches, mut word) = (vec![Vec::new(); endpoint.size()], Vec::new());
    for byte in input.chain(&b" "[..]).bytes() {
        let byte = byte?;
        if !byte.is_ascii_whitespace() {
            word.push(byte);
        } else if !word.is_empty() {
            let mut hasher = DefaultHasher::new();
            hasher.write(&word);
            let owner = hasher.finish() as usize % endpoint.size();
            batches[owner].extend(word.drain(..).chain([b' ']));
            if batches[owner].len() >= MAX_PAYLOAD / 2 {
                send(owner, &std::mem::take(&mut batches[owner]))?;
            }
        }
    }
    Ok(batches.iter().enumerate().try_for_each(|(owner, batch)| send(owner, batch))?)
}

fn run() -> Result<(), Box<dyn Error>> {
    let endpoint = Endpoint::builder().on_request(WORDS, count_words).join()?;
    let (rank, size) = (endpoint.rank(), endpoint.size());
    let files = Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from));
    if files.is_empty() && rank == 0 {
        scatter(&endpoint, io::stdin().lock())?;
    }
    for path in files.iter().skip(rank).step_by(size) {
        let scatter_file = || scatter(&endpoint, BufReader::new(File::open(path)?));
        scatter_file().map_err(|error| format!("{path:?}: {error}"))?;
    }
    // After the flush, this rank's words have been counted. After the barrier, everybody's have.
    endpoint.flush(Peers::All)?;
    endpoint.barrier()?;

    let mut counts = std::mem::take(&mut SHARD.lock().unwrap().counts);
    if rank != 0 {
        for (word, count) in counts {
            endpoint.send(0, &[&count.to_ne_bytes(), &word[..]].concat())?;
        }
        endpoint.send(0, &[])?;
        return Ok(endpoint.barrier()?);
    }
    for from in 1..size {
        while let Some((count, word)) = endpoint.recv_from(from)?.split_first_chunk() {
            counts.insert(word.to_vec(), u64::from_ne_bytes(*count));
        }
    }
    endpoint.barrier()?;
    print(counts).or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error.into()) })
}

fn print(counts: HashMap<Vec<u8>, u64>) -> io::Result<()> {
    let mut rows = Vec::from_iter(&counts);
    rows.sort_by_key(|&(word, count)| (std::cmp::Reverse(count), word));
    let mut output = BufWriter::new(io::stdout().lock());
    for (word, count) in rows {
        output.write_all(&[format!("{count} ").as_bytes(), word, b"\n"].concat())?;
    }
    writeln!(output, "{} words in all", counts.values().sum::<u64>())?;
    output.flush()
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("word_count: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
