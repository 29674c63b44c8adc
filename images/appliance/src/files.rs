//! The files that the `tls-` settings name: those in the boot partition's folder `tls`, or those that `pavo run` sends.

use crate::host;
use crate::settings::BootSettings;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;
use pavo_api::sync::SpinLock;
use pavo_redis::tls_limits::FILE_MAX_BYTES;
use pavo_x86::boot_info::{BootInfo, FILES_FOLDER};
use percent_encoding::percent_decode;

/// `pavo run` answers with a word `NAME=CONTENTS` for each file, both percent-encoded.
const HOST_QUESTION: host::Question = host::Question {
    line: "files?",
    answer_byte: 0x15,
    patience: Duration::from_secs(30),
    answer_max_bytes: 8 * FILE_MAX_BYTES,
};

type Named = (String, Vec<u8>);

#[derive(Clone)]
pub enum Files {
    Partition(&'static BootInfo),
    Host(Arc<SpinLock<Arc<[Named]>>>),
}

impl Files {
    pub fn new(boot: &'static BootInfo, settings: &mut BootSettings) -> Result<Self, String> {
        let files = if settings.take_yes("host-files")? { Self::Host(Arc::default()) } else { Self::Partition(boot) };
        files.fetch(&mut |_| {}).map(|()| files)
    }

    /// Asks `pavo run` for the files as they are now. `other_input` gets whatever else comes meanwhile.
    pub fn fetch(&self, other_input: &mut dyn FnMut(u8)) -> Result<(), String> {
        let Self::Host(held) = self else { return Ok(()) };
        let answer = host::ask(&HOST_QUESTION, other_input).ok_or("pavo run did not send the files of TLS")?;
        let parse = |word: &str| {
            let (name, contents) = word.split_once('=')?;
            let name = percent_decode(name.as_bytes()).decode_utf8_lossy().into_owned();
            Some((name, percent_decode(contents.as_bytes()).collect()))
        };
        let files = answer.split(' ').filter_map(parse).collect();
        *held.lock() = files;
        Ok(())
    }

    pub fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        match self {
            Self::Host(held) => {
                let files = held.lock().clone();
                let file = files.iter().find(|(name, _)| name == path);
                file.map(|(_, bytes)| bytes.clone())
                    .ok_or("pavo run passes only the files that it was started with".into())
            }
            Self::Partition(boot) => {
                // FAT ignores case, and the folder may be written as on any system.
                let name = path.rsplit(['/', '\\']).next().unwrap_or(path);
                let Some(file) = boot.files().find(|file| file.name().eq_ignore_ascii_case(name)) else {
                    let names: Vec<_> = boot.files().map(|file| file.name()).collect();
                    let has = if names.is_empty() { "no files".into() } else { names.join(", ") };
                    return Err(format!("the boot partition's folder {FILES_FOLDER} has {has}"));
                };
                pavo_x86::memory::boot_file(file).map(Vec::from).ok_or("it is too long".into())
            }
        }
    }
}
