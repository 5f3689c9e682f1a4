//! Every example, under `pshm run`. Each checks its own results.

#![cfg(feature = "cli")]

mod common;

use std::collections::BTreeMap;
use std::f64::consts::PI;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::{Process, build_example};

const SIZES: [&str; 4] = ["1", "2", "3", "8"];

#[test]
fn every_example_passes_at_every_size() {
    let files = Vec::from_iter(fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples")).unwrap());
    assert!(!files.is_empty());
    for file in files {
        let path = file.unwrap().path();
        let example = path.file_stem().unwrap().to_str().unwrap();
        if ["camera", "inference", "primes", "stencil", "word_count"].contains(&example) {
            // They have tests of their own.
            continue;
        }
        let executable = build_example(example);
        for ranks in SIZES {
            let mut command = Command::new(env!("CARGO_BIN_EXE_pshm"));
            command.args(["run", "-n", ranks, &executable]);
            if example == "frames" {
                command.args(["--simulate", "2"]);
            }
            let mut job = Process::spawn(format!("{example} with {ranks} ranks"), command);
            job.expect_exit(0);
            assert!(!job.output().is_empty(), "{example} printed no result");
        }
    }
}

#[test]
fn the_tutorials_program_survives_a_kill() {
    assert!(include_str!("../docs/tutorial.md").contains(include_str!("../examples/primes.rs")));
    let (primes, folder) = (build_example("primes"), tempfile::tempdir().unwrap());
    let start = |role: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$0" "$1" >> "$1.log""#, &primes, role]).current_dir(folder.path());
        Process::spawn(role, command)
    };
    let (mut boss, mut victim) = (start("boss"), start("worker"));
    let log = |role: &str| fs::read_to_string(folder.path().join(format!("{role}.log"))).unwrap_or_default();
    victim.await_that("it has taken a task", || log("worker").contains("takes task 0"));
    victim.kill();
    let _heirs = [(); 4].map(|()| start("worker"));
    boss.expect_exit(0);
    assert_eq!(log("boss"), "there are 78498 primes below 1000000\n");
}

/// The numbers in each line that an example prints, when it starts its own processes.
fn numbers_of(example: &str) -> Vec<Vec<u64>> {
    let mut run = Process::spawn(example, Command::new(build_example(example)));
    run.expect_exit(0);
    run.output().iter().map(|line| line.split(' ').filter_map(|word| word.parse().ok()).collect()).collect()
}

#[test]
fn each_of_the_cameras_frames_is_seen_or_counted_as_lost() {
    let totals = Vec::from_iter(numbers_of("camera").iter().map(|seen_and_lost| seen_and_lost.iter().sum::<u64>()));
    assert_eq!(totals, [100, 100]);
}

#[test]
fn the_inference_service_answers_all_through_the_deaths_of_a_worker_and_a_client() {
    let clients = numbers_of("inference");
    assert_eq!(Vec::from_iter(clients.iter().map(|answers_and_repeats| answers_and_repeats[0])), [200; 3]);
    assert!(clients.iter().any(|answers_and_repeats| answers_and_repeats[1] > 0), "{clients:?}");
}

#[test]
fn frames_simulates_only_when_asked() {
    let mut command = Command::new("sh");
    command.args(["-c", "exec \"$0\" 2>&1", &build_example("frames")]).env("CUDA_VISIBLE_DEVICES", "-1");
    let mut frames = Process::spawn("frames", command);
    frames.expect_exit(1);
    let complaint = frames.output().concat();
    assert!(complaint.contains("no GPU") && complaint.contains("--simulate"), "{complaint}");
}

#[test]
fn the_stencil_agrees_with_the_closed_form() {
    // A step multiplies each of the plate's sine modes by a factor of its own.
    let (rows, columns, steps) = (61, 32, 200);
    let cells = || (1..=rows).flat_map(|row| (1..=columns).map(move |column| (row, column)));
    let mut expected = 0.0;
    for (down, across) in cells() {
        let (down, across) = (PI * down as f64 / (rows + 1) as f64, PI * across as f64 / (columns + 1) as f64);
        let mode = |(row, column): (usize, usize)| (down * row as f64).sin() * (across * column as f64).sin();
        let overlap: f64 = cells().map(|(row, column)| ((row - 1) * column % 17) as f64 * mode((row, column))).sum();
        let amplitude = overlap * 4.0 / ((rows + 1) * (columns + 1)) as f64;
        expected += amplitude * ((down.cos() + across.cos()) / 2.0).powi(steps) * cells().map(mode).sum::<f64>();
    }
    let stencil = build_example("stencil");
    for ranks in SIZES {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pshm"));
        command.args(["run", "-n", ranks, &stencil]);
        let mut job = Process::spawn(format!("stencil with {ranks} ranks"), command);
        job.expect_exit(0);
        let heat: f64 = job.output().concat().rsplit(' ').next().unwrap().parse().unwrap();
        assert!((heat / expected - 1.0).abs() < 1e-10, "{heat} with {ranks} ranks, not {expected}");
    }
}

#[test]
fn the_solver_converges_from_its_checkpoint_after_a_kill() {
    let solver = build_example("solver");
    for (ranks, victim) in [(2, 1), (4, 2), (5, 0), (9, 4)] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pshm"));
        command.args(["run", "--keep-going", "-n", &ranks.to_string(), &solver, &victim.to_string()]);
        let mut job = Process::spawn(format!("solver with {ranks} ranks"), command);
        job.expect_exit(128 + libc::SIGKILL);
        let (output, survivors) = (job.output().join("\n"), Vec::from_iter((0..ranks).filter(|&rank| rank != victim)));
        // It may learn of the death from another's revoking, so the reason varies.
        assert!(output.contains(&format!("ranks {survivors:?} go on from step 150, since rank")), "{output}");
        assert_eq!(output.matches("pshm run:").count(), 1, "{output}");
        let verdict = output.lines().find(|line| line.starts_with(&format!("converged on {} ranks", ranks - 1)));
        let error: f64 = verdict.and_then(|line| line.rsplit(' ').next()?.parse().ok()).expect(&output);
        assert!(error < 1e-8, "{output}");
    }
}

/// Runs the word count with its standard input from `input`, and its output going to `output`.
fn start_word_count(executable: &str, ranks: &str, files: &[PathBuf], input: &Path, output: &Path) -> Process {
    let mut command = Command::new("sh");
    command.args(["-c", r#"exec "$@" <"$INPUT" >"$OUTPUT""#, "sh", env!("CARGO_BIN_EXE_pshm")]);
    command.args(["run", "-n", ranks, executable]).args(files).env("INPUT", input).env("OUTPUT", output);
    Process::spawn(format!("word_count with {ranks} ranks"), command)
}

#[test]
fn the_word_count_gives_the_counts_that_its_input_was_made_from() {
    let odd: [&[u8]; 6] = ["naïve".as_bytes(), "語\u{a0}語".as_bytes(), b"\xff\xfe", b"\xc3", b"\0", b"a\0b"];
    let long = [65_535, 65_536, 65_537, 300_000].map(|len| Vec::from_iter((0..len).map(|at| b'a' + (at % 23) as u8)));
    let common = (0..5000).map(|number| format!("w{number}").into_bytes());
    let words = odd.map(Vec::from).into_iter().chain(long).chain(common);
    let counts = BTreeMap::from_iter(words.zip((1..=7).rev().cycle()));

    // Each round is a file, with the words that are to come once more. None ends in white space.
    let folder = tempfile::tempdir().unwrap();
    let separators: [&[u8]; 4] = [b" ", b"\n", b"\r\n", b"\t  "];
    let rounds = (0..8).map(|round| {
        let words = counts.iter().filter(|(_, count)| **count > round).map(|(word, _)| &word[..]);
        Vec::from_iter(words).join(separators[round % 4])
    });
    let (mut files, mut whole) = (Vec::new(), Vec::new());
    for (round, text) in rounds.enumerate() {
        files.push(folder.path().join(OsStr::from_bytes(&[0xff, b' ', b'0' + round as u8])));
        fs::write(&files[round], &text).unwrap();
        whole.extend([&text[..], b"\n"].concat());
    }
    let (input, output, empty) = (folder.path().join("input"), folder.path().join("output"), Path::new("/dev/null"));
    fs::write(&input, whole).unwrap();
    let mut expected = Vec::new();
    for wanted in (1..=7).rev() {
        for (word, _) in counts.iter().filter(|(_, count)| **count == wanted) {
            expected.extend([format!("{wanted} ").as_bytes(), word, b"\n"].concat());
        }
    }
    expected.extend(format!("{} words in all\n", counts.values().sum::<usize>()).bytes());

    let word_count = build_example("word_count");
    for ranks in SIZES {
        let cases = [(&files[..], empty, &expected[..]), (&[], &input, &expected), (&[], empty, b"0 words in all\n")];
        for (files, input, expected) in cases {
            start_word_count(&word_count, ranks, files, input, &output).expect_exit(0);
            assert!(fs::read(&output).unwrap() == expected, "{ranks} ranks, {} files, {input:?}", files.len());
        }
    }

    let mut job = start_word_count(&word_count, "3", &[input, folder.path().join("missing")], empty, &output);
    job.expect_exit(1);
    assert!(job.output().concat().contains("missing\": No such file"));
    assert_eq!(fs::read(&output).unwrap(), b"");
}
