//! What `pavo import` reads: a file, a pipe, or the files that the manifest of an append-only log lists.

use crate::progress::Progress;
use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use pavo_redis::import::Part;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, IsTerminal, Read, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MANIFEST_MAX_BYTES: u64 = 1 << 20;

pub struct Source {
    /// Each with its name, if a manifest lists it. They are all open, so a server that rewrites its log takes none away.
    files: Vec<(Option<String>, File)>,
    /// Unless it is a pipe, which can be read only once.
    pub len: Option<u64>,
}

fn is_manifest(path: &Path) -> bool {
    let is_draft = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"temp-"));
    path.extension().is_some_and(|extension| extension == "manifest") && path.is_file() && !is_draft
}

fn manifests_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(|it| is_manifest(it))
        .collect()
}

/// The base, if there is one, and then the increments. A line is pairs of words, as in `file NAME seq 1 type b`.
fn listed_in(manifest: &Path) -> Result<Vec<String>> {
    let text = io::read_to_string(File::open(manifest)?.take(MANIFEST_MAX_BYTES + 1))?;
    ensure!(text.len() as u64 <= MANIFEST_MAX_BYTES, "it has more than 1 MiB");
    let (mut base, mut increments) = (None, Vec::new());
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let words = shlex::split(line).filter(|words| words.len().is_multiple_of(2));
        let words = words.with_context(|| format!("line {number} is not pairs of words"))?;
        let fields: HashMap<_, _> = words.chunks(2).map(|pair| (pair[0].to_lowercase(), pair[1].clone())).collect();
        match (fields.get("file"), fields.get("type").map(String::as_str)) {
            (Some(name), _) if name.contains('/') => bail!("line {number} names a file in another folder"),
            (Some(name), Some("b")) => {
                ensure!(base.replace(name.clone()).is_none(), "line {number} names a second base")
            }
            (Some(name), Some("i")) => increments.push(name.clone()),
            (Some(_), Some("h")) => {}
            _ => ensure!(fields.is_empty(), "line {number} does not name a file and its type"),
        }
    }
    let names: Vec<_> = base.into_iter().chain(increments).collect();
    ensure!(!names.is_empty(), "it lists no file");
    Ok(names)
}

fn open_log(manifest: &Path) -> Result<Vec<(Option<String>, File)>> {
    let open = |name: String| match File::open(manifest.with_file_name(&name)) {
        Ok(file) => Ok((Some(name), file)),
        Err(error) => bail!("{manifest:?} lists {name:?}, which cannot be opened: {error}"),
    };
    listed_in(manifest).with_context(|| format!("cannot read {manifest:?}"))?.into_iter().map(open).collect()
}

/// The base of a log need not say that it is one: it may be a dump that was copied or received.
fn require_outside_log(file: &Path) -> Result<()> {
    let Ok(file) = file.canonicalize() else { return Ok(()) };
    let (Some(folder), Some(name)) = (file.parent(), file.file_name()) else { return Ok(()) };
    for manifest in manifests_in(folder) {
        let is_listed = listed_in(&manifest).is_ok_and(|names| names.iter().any(|listed| name == listed.as_str()));
        ensure!(!is_listed, "{manifest:?} lists it as one part of an append-only log; import the folder {folder:?}");
    }
    Ok(())
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let files = if path == Path::new("-") {
            ensure!(!io::stdin().is_terminal(), "standard input is a terminal; name a file, or pipe one in");
            vec![(None, io::stdin().as_fd().try_clone_to_owned()?.into())]
        } else if path.is_dir() {
            match &manifests_in(path)[..] {
                [manifest] => open_log(manifest)?,
                [] => bail!(
                    "it is a folder with no manifest of an append-only log; name that log's own folder, or a dump"
                ),
                _ => bail!("it has the manifests of several append-only logs; name one of them"),
            }
        } else if is_manifest(path) {
            open_log(path)?
        } else {
            require_outside_log(path)?;
            vec![(None, File::open(path)?)]
        };
        let len = files.iter().map(|(_, file)| file.metadata().ok().filter(|it| it.is_file()).map(|it| it.len())).sum();
        Ok(Self { files, len })
    }

    /// From their starts, and unpacked if they are gzipped.
    pub fn parts<'a>(&'a self, progress: &'a Progress) -> Result<Vec<Part<'a>>> {
        let part = |(name, file): &'a (Option<String>, File)| {
            let (mut file, mut start) = (file, Vec::new());
            if self.len.is_some() {
                file.rewind()?;
            }
            file.take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
            let is_packed = start == GZIP_MAGIC;
            let bytes = Counted { inner: io::Cursor::new(start).chain(file), progress, total: self.len };
            let mut reader: Box<dyn Read> =
                if is_packed { Box::new(MultiGzDecoder::new(BufReader::new(bytes))) } else { Box::new(bytes) };
            let explain = move |error: io::Error| match error.raw_os_error() {
                None if is_packed => format!("it is gzipped, and cut short or damaged: {error}"),
                _ => error.to_string(),
            };
            Ok(Part { name: name.clone(), read: Box::new(move |buffer| reader.read(buffer).map_err(explain)) })
        };
        self.files.iter().map(part).collect()
    }
}

struct Counted<'a, R> {
    inner: R,
    progress: &'a Progress,
    total: Option<u64>,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|&len| self.progress.advance(len as u64, self.total))
    }
}
