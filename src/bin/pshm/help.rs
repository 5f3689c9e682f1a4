//! The examples that end each subcommand's help.

use std::process::ExitCode;

use crate::{BAD_USAGE, fail, output};

pub const PSHM: &str = "\
Examples:
  pshm run -n 4 ./program    # start four ranks
  pshm bench                 # measure this machine
  pshm info                  # see what it allows
  pshm help run              # read more about one command";

pub const RUN: &str = "\
Examples:
  pshm run -n 4 ./solver --steps 100
  pshm run -n 8 --pin --tag ./solver       # a CPU each, and each line marked with its rank
  pshm run -n 4 --restart 3 ./solver       # replace up to three failed ranks
  pshm run -n 2 --job solver -- ./solver   # a name of your own";

pub const BENCH: &str = "\
Examples:
  pshm bench                       # every work, at a few sizes
  pshm bench pingpong --bytes 8    # the latency of a small message
  pshm bench alltoall -n 16 --bytes 1k --json";

pub const GPUSPIN: &str = "\
Examples:
  pshm gpuspin 2 10 1                                # 2 ms of CPU time every 10 ms, for 1 s
  pshm gpuspin --simulate 2 -g 0 -S 512 2 5 50 1     # with a copy and a 5 ms kernel on a simulated GPU
  pshm gpuspin --simulate 1 -g 0 --timeline run.json --json 2 5 50 1";

pub const LS: &str = "\
Examples:
  pshm ls
  pshm ls --json | jq -r .name";

pub const INSPECT: &str = "\
Examples:
  pshm inspect solver     # who waits for whom
  pshm inspect ./cache    # a job, a store or a channel at a path
  pshm inspect solver --json | jq .collective.missing

The status is 1 if there is no such job, store or channel, or it cannot be read.";

pub const PUB: &str = "\
Examples:
  pshm pub log < app.log                       # a sample for each line, once there is a subscriber
  pshm pub frames a.png b.png                  # a sample for each file
  pshm pub log --subscribers 0 --drop-oldest   # wait for nobody

It ends once all is published. The status is 124 if --timeout passes.";

pub const SUB: &str = "\
Examples:
  pshm sub log | grep error
  pshm sub frames --into frames --count 2
  pshm sub frames --raw --count 1 --timeout 10 > first.png

It outlasts the publishers. The status is 124 if --timeout passes.";

pub const RM: &str = "\
Examples:
  pshm rm render
  pshm rm --force render ./cache    # whether or not they exist";

pub const GPU: &str = "\
Examples:
  pshm gpu run -- ./train    # wait for a GPU of its own
  pshm gpu status            # see who has them";

pub const GPU_RUN: &str = "\
Examples:
  pshm gpu run -- pytest tests/model
  pshm gpu run --pool ci --gpus 0,1 --tokens 2 -- ./train    # two commands on each of two GPUs
  pshm gpu run --group users --count 4 -- ./train            # four GPUs of a pool that the group shares
  pshm gpu run --min-free 20G --priority 5 -- ./train        # a GPU with that much free, ahead of others
  pshm gpu run --timeout 10min -- ./train                    # or end with status 124";

pub const GPU_STATUS: &str = "\
Examples:
  pshm gpu status
  pshm gpu status --pool ci --json
  pshm gpu status --group users";

pub const INFO: &str = "\
Examples:
  pshm info
  pshm info --json
  pshm run -n 2 --tag pshm info    # what each rank of a launch would get";

pub const COMPLETIONS: &str = "\
Examples:
  pshm completions bash > ~/.local/share/bash-completion/completions/pshm
  pshm completions zsh > ~/.zfunc/_pshm    # a folder in $fpath
  pshm completions fish > ~/.config/fish/completions/pshm.fish";

/// Prints the help, the version or a complaint. Left to itself, clap would take a full disk for success.
pub fn print(answer: &clap::Error) -> ExitCode {
    match output::unless_unread(answer.print()) {
        _ if answer.use_stderr() => ExitCode::from(BAD_USAGE),
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => fail(format_args!("pshm: cannot write: {cause}"), 1),
    }
}

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;
    use clap::{Command, CommandFactory, Parser};

    use crate::Cli;

    fn check(command: &Command, path: &str) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples = Vec::from_iter(help.lines().map(str::trim).filter(|line| line.starts_with("pshm ")));
        assert!(examples.iter().any(|example| example.starts_with(path)), "{path} has no example");
        for example in examples {
            let words = example.split_whitespace().take_while(|word| !["#", "<", ">", "|"].contains(word));
            if let Err(error) = Cli::try_parse_from(words) {
                assert_eq!(error.kind(), ErrorKind::DisplayHelp, "{example}: {error}");
            }
        }
        for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
            check(inner, &format!("{path} {}", inner.get_name()));
        }
    }

    #[test]
    fn every_subcommand_has_examples_that_parse() {
        check(&Cli::command(), "pshm");
    }
}
