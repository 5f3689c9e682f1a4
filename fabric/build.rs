//! Keeps the provider loaded: its fork handlers outlast libfabric's `dlclose`.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
