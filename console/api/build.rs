//! Builds the page in console/web, and compresses its script and style sheet for embedding.

use flate2::Compression;
use flate2::write::GzEncoder;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

const WEB: &str = "../web";
const SOURCES: [&str; 6] = ["src", "public", "index.html", "package-lock.json", "tsconfig.json", "vite.config.ts"];

fn npm(arguments: &[&str]) -> io::Result<()> {
    let status = Command::new("npm").args(arguments).current_dir(WEB).stdout(io::stderr()).status();
    let status =
        status.map_err(|error| io::Error::other(format!("cannot run npm ({error}); run ci/install.sh build")))?;
    status.success().then_some(()).ok_or_else(|| io::Error::other(format!("npm {} failed", arguments.join(" "))))
}

fn main() -> io::Result<()> {
    let (web, out) = (Path::new(WEB), PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")));
    for source in SOURCES {
        println!("cargo::rerun-if-changed={WEB}/{source}");
    }
    // The builds for the kernel and for the host share node_modules.
    let lock = File::open(web.join("package-lock.json"))?;
    lock.lock()?;
    npm(&["run", "--silent", "packages"])?;
    npm(&["run", "--silent", "build", "--", "--emptyOutDir", "--outDir", &out.join("page").to_string_lossy()])?;

    let mut version = DefaultHasher::new();
    for name in ["index.html", "icon.svg", "app.js", "app.css"] {
        fs::read(out.join("page").join(name))?.hash(&mut version);
    }
    for name in ["app.js", "app.css"] {
        let mut encoder = GzEncoder::new(File::create(out.join(format!("{name}.gz")))?, Compression::best());
        encoder.write_all(&fs::read(out.join("page").join(name))?)?;
        encoder.finish()?;
    }
    println!("cargo::rustc-env=PAGE_VERSION={:016x}", version.finish());
    Ok(())
}
