//! A password that is kept in a file, and may change there.

use std::{fs, io, path::Path, time::Duration};

use super::credentials::Credentials;

/// With this, the file is read every 12 to 24 seconds.
const LIFETIME: Duration = Duration::from_secs(60);

/// The file may hold a token, and does not say when that expires, so it is read again and again.
pub(crate) fn read_password(path: &Path) -> io::Result<Credentials> {
    let failed = |cause: io::Error| {
        io::Error::new(
            cause.kind(),
            format!("cannot read a password from {}: {cause}", path.display()),
        )
    };
    let text = fs::read_to_string(path).map_err(failed)?;
    match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
        "" => Err(failed(io::Error::other("it is empty"))),
        password => Ok(Credentials::new("", password).expires_in(LIFETIME)),
    }
}
