//! Imports point down the table in `docs/architecture.md`, and form no cycle among files.
//!
//! A file may name what the `mod.rs` above it defines, such as `Endpoint`, whose methods fill that folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The library's parts, from the top. Each may import only from later rows.
const ROWS: &[&[&str]] = &[
    &["command", "fuzzing"],
    &["channel"],
    &["gpu"],
    &["job"],
    &["operation"],
    &["am", "plain", "team", "store"],
    &["window"],
    &["progress"],
    &["ring"],
    &["pages"],
    &["segment"],
    &["sync", "testing"],
    &["os"],
    &["deadline", "error"],
    &["time_out"],
];

/// The names that `::` joins. A file goes by those of its module.
type Names<'a> = Vec<&'a str>;
/// For each file, the files that define what it names.
type Imports<'a> = BTreeMap<Names<'a>, BTreeSet<Names<'a>>>;

/// The paths that a file spells out.
#[derive(Default)]
struct Mentions<'a> {
    all: Vec<Names<'a>>,
    /// Those in `use` items, by their last names.
    used: BTreeMap<&'a str, Names<'a>>,
}

/// Each file's path within the folder, and its text.
fn read_sources(folder: &str) -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let (mut unread, mut sources) = (vec![root.clone()], Vec::new());
    while let Some(path) = unread.pop() {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
        if path.is_dir() && name != "bin" {
            unread.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else if name.ends_with(".rs") && !name.ends_with("tests.rs") {
            sources.push((name.to_owned(), fs::read_to_string(&path).unwrap()));
        }
    }
    sources
}

/// The words and signs of a file, without its comments, its strings and the tests at its end.
fn tokens(text: &str) -> Vec<&str> {
    let (mut rest, mut tokens) = (text.split("#[cfg(test)]\nmod tests {").next().unwrap(), Vec::new());
    let is_in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    while let Some(first) = rest.chars().next() {
        let len = match first {
            '/' if rest.starts_with("//") => rest.find('\n').unwrap_or(rest.len()),
            '\'' if rest.starts_with("'\"'") => 3,
            ':' if rest.starts_with("::") => 2,
            '"' => string_len(rest),
            _ if is_in_word(first) => rest.find(|letter| !is_in_word(letter)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        if !first.is_whitespace() && first != '"' && !rest.starts_with("//") {
            tokens.push(&rest[..len]);
        }
        rest = &rest[len..];
    }
    tokens
}

fn string_len(text: &str) -> usize {
    let mut end = 1;
    while text.as_bytes()[end] != b'"' {
        end += if text.as_bytes()[end] == b'\\' { 2 } else { 1 };
    }
    end + 1
}

fn mentions(text: &str) -> Mentions<'_> {
    let (tokens, mut mentions) = (tokens(text), Mentions::default());
    // `prefixes` has the path before each open brace of a `use` item.
    let (mut path, mut prefixes, mut is_in_use) = (Names::new(), Vec::<Names>::new(), false);
    for (&token, &next) in tokens.iter().zip(tokens.iter().skip(1)) {
        match token {
            "use" => is_in_use = next != "<",
            ";" => is_in_use = false,
            "{" if is_in_use => prefixes.push(std::mem::take(&mut path)),
            "}" if is_in_use => drop(prefixes.pop()),
            "::" => {}
            _ if next == "::" => path.push(token),
            _ => {
                let mut whole = [prefixes.concat(), std::mem::take(&mut path), vec![token]].concat();
                whole.retain(|&name| name != "self");
                if whole.len() > 1 && token != "," {
                    mentions.used.extend(is_in_use.then(|| (whole[whole.len() - 1], whole.clone())));
                    mentions.all.push(whole);
                }
            }
        }
    }
    mentions
}

/// The file in which a path ends, through any re-exports. A path into another crate stays in `module`.
fn resolve<'a>(files: &BTreeMap<Names<'a>, Mentions<'a>>, module: &[&'a str], path: &[&'a str]) -> Names<'a> {
    let Some((&first, rest)) = path.split_first() else { return module.to_vec() };
    let child = [module, &[first]].concat();
    match files[module].used.get(first) {
        _ if first == "crate" => resolve(files, &[], rest),
        _ if first == "super" => resolve(files, &module[..module.len().saturating_sub(1)], rest),
        _ if files.contains_key(&child) => resolve(files, &child, rest),
        Some(used) if used[0] != first => resolve(files, module, &[used, rest].concat()),
        _ => module.to_vec(),
    }
}

fn imports(sources: &[(impl AsRef<str>, impl AsRef<str>)]) -> Imports<'_> {
    let files = BTreeMap::from_iter(sources.iter().map(|(name, text)| {
        let mut module = Vec::from_iter(name.as_ref().trim_end_matches(".rs").split('/'));
        module.pop_if(|last| ["mod", "lib", "main"].contains(last));
        (module, mentions(text.as_ref()))
    }));
    Imports::from_iter(files.iter().map(|(module, mentions)| {
        let targets = mentions.all.iter().map(|path| resolve(&files, module, path));
        (module.clone(), targets.filter(|target| !module.starts_with(target)).collect())
    }))
}

fn imports_against_the_order(imports: &Imports) -> Vec<String> {
    let row = |part: &str| {
        ROWS.iter().position(|row| row.contains(&part)).unwrap_or_else(|| panic!("give `{part}` a place in ROWS"))
    };
    let pairs = imports.iter().flat_map(|(from, targets)| targets.iter().map(move |to| (from, to)));
    let wrong = pairs.filter(|(from, to)| !from.is_empty() && from[0] != to[0] && row(from[0]) >= row(to[0]));
    wrong.map(|(from, to)| format!("{} imports from {}", from.join("::"), to.join("::"))).collect()
}

/// The files that import from themselves, by way of others.
fn files_in_cycles(imports: &Imports) -> Vec<String> {
    let is_in_cycle = |&start: &&Names| {
        let (mut reached, mut unvisited) = (BTreeSet::new(), vec![start]);
        while let Some(file) = unvisited.pop() {
            unvisited.extend(imports[file].iter().filter(|&target| reached.insert(target)));
        }
        reached.contains(start)
    };
    imports.keys().filter(is_in_cycle).map(|file| file.join("::")).collect()
}

#[test]
fn each_part_imports_only_from_those_below_it() {
    let sources = read_sources("src");
    let imports = imports(&sources);
    assert!(imports[&vec!["ring", "outbox"]].contains(&vec!["ring", "records"]));
    assert_eq!(imports_against_the_order(&imports), [""; 0]);
}

#[test]
fn no_files_import_each_other() {
    for folder in ["src", "src/bin/pshm", "capi/src", "fabric/src"] {
        assert_eq!(files_in_cycles(&imports(&read_sources(folder))), [""; 0], "in {folder}");
    }
}

#[test]
fn faults_are_found_through_groups_aliases_and_re_exports() {
    let sources = [
        ("lib.rs", "pub use job::Endpoint;"),
        ("job/mod.rs", "use crate::{os::{self, futex::*}, am::Table}; pub struct Endpoint;"),
        ("am.rs", "fn f() { crate::team::g(); }"),
        ("team.rs", "// use crate::am::Table;\nconst TEXT: &str = \"crate::Endpoint\";"),
        ("os/mod.rs", "pub use file::File;"),
        ("os/file.rs", "use crate::os; fn f() { os::futex::wake(); }"),
        ("os/futex.rs", "use super::File; use crate::Endpoint;"),
    ];
    let imports = imports(&sources);
    assert_eq!(imports_against_the_order(&imports), ["am imports from team", "os::futex imports from job"]);
    assert_eq!(files_in_cycles(&imports), ["job", "os", "os::file", "os::futex"]);
}
