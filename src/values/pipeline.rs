//! A caller's own commands, and their replies.

use std::collections::BTreeSet;

use redis::{ConnectionLike, RedisError, RedisResult, Value};
pub use redis::{FromRedisValue, Pipeline};

use super::error::{Error, ErrorKind, Result};

/// One reply for each command of a pipeline.
pub(crate) struct Replies(pub Vec<Value>);

/// Stands in for a connection, since only `Pipeline::query` knows which replies to ignore.
struct Replay(Vec<Value>);

/// The positions of the commands whose replies `pipeline` does not ignore.
pub(crate) fn wanted_replies(pipeline: &Pipeline) -> Result<BTreeSet<usize>> {
    Replies((0..).take(pipeline.len()).map(Value::Int).collect()).convert(pipeline)
}

impl Replies {
    /// What `pipeline.query` would have given.
    pub fn convert<T: FromRedisValue>(self, pipeline: &Pipeline) -> Result<T> {
        let values = if pipeline.is_transaction() { vec![Value::Array(self.0)] } else { self.0 };
        pipeline.query(&mut Replay(values)).map_err(|cause| {
            let what = match cause.clone().into_server_errors() {
                Some(_) => "a command failed, and the others took effect",
                None => "the commands ran, but their replies do not fit the type",
            };
            Error::new(ErrorKind::Server, format!("{what}: {cause}")).with_source(Box::new(cause))
        })
    }
}

impl ConnectionLike for Replay {
    fn req_packed_command(&mut self, _: &[u8]) -> RedisResult<Value> {
        Err(RedisError::from((redis::ErrorKind::Client, "only a pipeline can be replayed")))
    }

    fn req_packed_commands(&mut self, _: &[u8], _: usize, _: usize) -> RedisResult<Vec<Value>> {
        Ok(std::mem::take(&mut self.0))
    }

    fn get_db(&self) -> i64 {
        0
    }

    fn check_connection(&mut self) -> bool {
        true
    }

    fn is_open(&self) -> bool {
        true
    }
}
