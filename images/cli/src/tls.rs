//! The files that the `tls-` settings name. The guest asks for them at its start, and again when told that they have changed.

use crate::guest::Event;
use crate::limits::FILE_WATCH_PERIOD;
use crate::log::warn;
use crate::options::RunOptions;
use crate::settings::Settings;
use anyhow::{Context, Result, ensure};
use pavo_redis::tls_limits::FILE_MAX_BYTES;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use std::fs::File;
use std::io::Read;
use std::sync::mpsc::Sender;
use std::thread;

const SETTINGS: [&str; 5] =
    ["tls-cert-file", "tls-key-file", "tls-client-cert-file", "tls-client-key-file", "tls-ca-cert-file"];
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'=');

/// Each setting that names a file, and its path.
pub struct TlsFiles(Vec<(&'static str, String)>);

impl TlsFiles {
    /// Adds the flags to `settings`. `None` if no file is named.
    pub fn named(options: &RunOptions, settings: &mut Settings) -> Result<Option<Self>> {
        let flags = [
            ("tls-cert-file", &options.tls_cert_file),
            ("tls-key-file", &options.tls_key_file),
            ("tls-ca-cert-file", &options.tls_ca_cert_file),
        ];
        for (setting, path) in flags {
            path.iter().for_each(|path| settings.set(setting, path));
        }
        // A certificate that is meant for nothing would leave its owner thinking that there is TLS.
        let is_used = options.tls_port.is_some()
            || settings.get("tls-port").is_some()
            || ["tls-replication", "tls-cluster"].iter().any(|setting| settings.is(setting, "yes"));
        ensure!(
            is_used || options.tls_cert_file.is_none(),
            "--tls-cert-file has no use with no tls-port; add --tls-port"
        );
        let path = |setting| Some((setting, String::from_utf8_lossy(settings.get(setting)?).into_owned()));
        let paths: Vec<_> = SETTINGS.into_iter().filter_map(path).filter(|(_, path)| !path.is_empty()).collect();
        if !paths.is_empty() {
            settings.set("host-files", "yes");
        }
        Ok((!paths.is_empty()).then_some(Self(paths)))
    }

    /// The answer to the guest's question.
    pub fn read(&self) -> Result<String> {
        let word = |(setting, path): &(&str, String)| {
            let mut bytes = Vec::new();
            File::open(path)
                .and_then(|file| file.take(FILE_MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
                .with_context(|| format!("{setting} {} cannot be read", path.escape_debug()))?;
            let most = FILE_MAX_BYTES >> 10;
            ensure!(bytes.len() <= FILE_MAX_BYTES, "{setting} {} is longer than {most} KiB", path.escape_debug());
            Ok(format!("{}={}", percent_encode(path.as_bytes(), ENCODED), percent_encode(&bytes, ENCODED)))
        };
        Ok(self.0.iter().map(word).collect::<Result<Vec<_>>>()?.join(" "))
    }

    /// Reports each change from `first` once it has stood for a period, since a renewal writes several files.
    pub fn watch(self, first: String, events: Sender<Event>) {
        let (mut reported, mut previous) = (Ok(first.clone()), Ok(first));
        thread::spawn(move || {
            loop {
                thread::sleep(FILE_WATCH_PERIOD);
                let current = self.read().map_err(|error| format!("{error:#}"));
                if current == previous && current != reported {
                    match &current {
                        Ok(files) => _ = events.send(Event::Files(files.clone())),
                        Err(cause) => warn(format_args!("pavo: the old files of TLS stay in force: {cause}")),
                    }
                    reported.clone_from(&current);
                }
                previous = current;
            }
        });
    }
}
