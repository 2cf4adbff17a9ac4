//! Takes the names of types from a JDK: the one that `--types` gives, or the one that runs. Also
//! tells which processes the `clients` are.

#[cfg(target_os = "linux")]
mod clients;
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod running;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::Context;
#[cfg(target_os = "linux")]
pub use clients::ClientProcesses;
use jitstat_core::catalog::TypeList;
use jitstat_core::fmt::printable;
use jitstat_core::formats::jit_library::{self, FILE_NAME, LibraryError};
use jitstat_core::formats::type_file;
use jitstat_core::observation::Sender;
use jitstat_core::wire::Server;
#[cfg(not(target_os = "linux"))]
pub use running::ClientProcesses;
pub use running::RunningJdks;

use crate::log::tracepoint;
use crate::unpack;

/// Where the library is in a JDK, in a JDK and a JRE of Java 8, and in the folders below those.
const LIBRARY_FOLDERS: [&str; 5] = ["lib/*", "jre/lib/*/*", "lib/*/*", "*", "."];

/// `path` is a JDK's folder, its JIT library, a header or a list.
pub fn read_types(path: &Path) -> anyhow::Result<TypeList> {
    let cannot_read = |path: &Path| format!("cannot read the types in {}", path.display());
    let file = if path.is_dir() { library_in(path) } else { Ok(path.to_owned()) };
    let file = file.with_context(|| cannot_read(path))?;
    let read = || match file.ends_with(FILE_NAME) {
        // By its name, so that one whose start is damaged does not pass for a list.
        true => Ok(jit_library::parse(File::open(&file)?)?),
        false => type_file::parse(unpack::open(&file)?),
    };
    let mut types = read().with_context(|| cannot_read(&file))?;
    types.file = Some(file.display().to_string().into());
    Ok(types)
}

/// A JDK may have one library for each size of references. They have the same names.
fn library_in(jdk: &Path) -> anyhow::Result<PathBuf> {
    let jdk = PathBuf::from(glob::Pattern::escape(&jdk.to_string_lossy()));
    let patterns = LIBRARY_FOLDERS.iter().map(|folder| jdk.join(folder).join(FILE_NAME));
    let mut found = patterns.flat_map(|it| glob::glob(&it.to_string_lossy())).flatten().flatten();
    found.next().with_context(|| {
        format!(
            "it has no lib/*/{FILE_NAME}; give the folder of one OpenJ9 JDK, which holds bin/java"
        )
    })
}

/// The process at one end of a connection.
pub struct Owner {
    pub side: Sender,
    pid: i32,
    library: Arc<Library>,
}

/// The JIT library of running processes.
struct Library {
    path: String,
    types: Result<TypeList, LibraryError>,
    /// Made for its first connection.
    server: OnceLock<Option<Arc<Server>>>,
}

impl Library {
    fn new(path: &Path, types: Result<TypeList, LibraryError>) -> Arc<Self> {
        Arc::new(Self { path: path.display().to_string(), types, server: OnceLock::new() })
    }
}

impl Owner {
    /// A server like `template` that has this process's names. `None` if its library has none.
    pub fn server(&self, template: &Server) -> Option<Arc<Server>> {
        let Library { path, types, server } = &*self.library;
        let first_use = || match types {
            Ok(types) => {
                tracepoint!(names_found(printable(path), self.pid));
                let mut types = types.clone();
                types.file = Some(path.as_str().into());
                Some(template.with_types(types))
            }
            Err(error) => {
                tracepoint!(library_unusable(printable(path), self.pid, error));
                None
            }
        };
        server.get_or_init(first_use).clone()
    }
}
