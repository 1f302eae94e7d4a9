//! Where to connect in place of an address that cannot be reached from here.

use std::collections::BTreeMap;

use crate::{Error, Result, transport::address::Address};

/// As an announced port it matches any, and as a reachable one it keeps the announced.
const NO_PORT: u16 = 0;

#[derive(Clone, Default)]
pub(crate) struct AddressMap(BTreeMap<Address, Address>);

impl AddressMap {
    pub fn insert(&mut self, announced: &str, reachable: &str) -> Result<()> {
        let parse = |text: &str| {
            Address::parse(text.trim(), NO_PORT)
                .map_err(|why| Error::invalid(format!("invalid address to map: {why}")))
        };
        self.0.insert(parse(announced)?, parse(reachable)?);
        Ok(())
    }

    pub(super) fn reachable(&self, announced: &Address) -> Address {
        let Address::Tcp { host, port } = announced else { return announced.clone() };
        match self.0.get(announced).or_else(|| self.0.get(&Address::tcp(host, NO_PORT))) {
            Some(Address::Tcp { host, port: NO_PORT }) => Address::tcp(host, *port),
            mapped => mapped.unwrap_or(announced).clone(),
        }
    }
}
