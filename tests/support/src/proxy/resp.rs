//! Splits a client's bytes into commands.

/// The unfinished tail of a stream of commands.
#[derive(Default)]
pub(super) struct Commands {
    pending: Vec<u8>,
    /// The stream is not RESP, so it is passed on unread.
    opaque: bool,
}

impl Commands {
    /// Calls `each` with the name and the bytes of every command that `bytes` completes.
    pub fn feed(&mut self, bytes: &[u8], mut each: impl FnMut(String, &[u8])) {
        if self.opaque {
            return;
        }
        self.pending.extend_from_slice(bytes);
        let mut rest = &self.pending[..];
        while let Some((name, after)) = command(rest) {
            let whole = &rest[..rest.len() - after.len()];
            each(String::from_utf8_lossy(name).to_ascii_uppercase(), whole);
            rest = after;
        }
        self.opaque = rest.first().is_some_and(|first| *first != b'*');
        self.pending.drain(..self.pending.len() - rest.len());
    }
}

/// The first command's name, and what follows the command.
fn command(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (count, mut rest) = header(bytes, b"*")?;
    let mut name = None;
    for _ in 0..count {
        let (length, body) = header(rest, b"$")?;
        rest = body.get(length + 2..)?;
        name.get_or_insert(&body[..length]);
    }
    Some((name?, rest))
}

fn header<'a>(bytes: &'a [u8], marker: &[u8]) -> Option<(usize, &'a [u8])> {
    let bytes = bytes.strip_prefix(marker)?;
    let end = bytes.iter().position(|byte| *byte == b'\r')?;
    Some((str::from_utf8(&bytes[..end]).ok()?.parse().ok()?, bytes.get(end + 2..)?))
}
