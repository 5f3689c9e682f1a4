//! libfabric's interface, as its manual pages give it.
//!
//! Later releases have added fields at the ends of some structures. These are as of 1.17, and the provider neither
//! reads nor writes beyond that. The test below checks every name, value, offset and size against the real headers.
#![allow(non_camel_case_types)]

/// Declares constants, and a C assertion for each.
macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr,)* })*) => {
        $($(pub const $name: $type = $value;)*)*

        #[cfg(test)]
        pub(super) fn assertions() -> Vec<String> {
            vec![$($(format!("{} == {}ULL", stringify!($name), $name),)*)*]
        }
    };
}

/// Declares structures, and C assertions for each field. A Rust name may end in an underscore that C's lacks.
macro_rules! structures {
    ($(struct $name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name {
                $(pub $field: $type,)*
            }
        )*

        #[cfg(test)]
        pub(super) fn assertions() -> Vec<String> {
            let mut all = Vec::new();
            $(
                let name = concat!("struct ", stringify!($name));
                all.push(format!("sizeof({name}) >= {}", size_of::<$name>()));
                $(
                    let field = stringify!($field).trim_end_matches('_');
                    all.push(format!("offsetof({name}, {field}) == {}", std::mem::offset_of!($name, $field)));
                    all.push(format!("sizeof((({name} *)0)->{field}) == {}", size_of::<$type>()));
                )*
            )*
            all
        }
    };
}

mod calls;
mod constants;
mod records;

pub use calls::*;
pub use constants::*;
pub use records::*;

pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    const HEADERS: &str = "fabric fi_atomic fi_cm fi_collective fi_rma fi_tagged providers/fi_prov";

    fn compiles(text: &str) -> bool {
        let mut command = Command::new("cc");
        let mut compiler = command.args(["-fsyntax-only", "-w", "-xc", "-"]).stdin(Stdio::piped()).spawn().unwrap();
        compiler.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        compiler.wait().unwrap().success()
    }

    /// `CPATH` chooses other headers than the system's.
    #[test]
    #[ignore = "needs libfabric's headers"]
    fn the_declarations_agree_with_libfabrics_headers() {
        assert!(compiles("#include <rdma/fabric.h>"), "this test needs libfabric's headers");
        let includes = String::from_iter(HEADERS.split(' ').map(|name| format!("#include <rdma/{name}.h>\n")));
        let all = [super::calls::assertions(), super::constants::assertions(), super::records::assertions()].concat();
        let check = |assertion: &String| format!("_Static_assert({assertion}, \"{assertion}\");\n");
        assert!(compiles(&(includes + &String::from_iter(all.iter().map(check)))));
    }
}
