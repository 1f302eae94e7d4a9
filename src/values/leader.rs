//! Who leads an election.

use std::sync::Arc;

use fieldwork::Fieldwork;

use super::token::Token;

/// The leader of an [`Election`](crate::Election), as it was when it was read.
#[derive(Clone, Debug, PartialEq, Eq, Fieldwork)]
#[fieldwork(get(doc_template = "{}"))]
pub struct Leader {
    /// Its fencing token. Each leader's is greater than that of the one before.
    #[field(copy)]
    pub(crate) token: Token,
    /// Rises with each value that this leader proclaims.
    #[field(skip)]
    pub(crate) revision: u64,
    /// What it campaigned with, or last [proclaimed](crate::Leadership::proclaim).
    pub(crate) value: Arc<str>,
    /// The name of its machine.
    pub(crate) host: Arc<str>,
    /// The id of its process there.
    pub(crate) pid: u32,
}
