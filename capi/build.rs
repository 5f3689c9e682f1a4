//! Gives the shared library its soname, and keeps it loaded: its threads and fork handlers outlast any plug-in.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libpshm.so.0");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
