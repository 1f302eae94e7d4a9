//! Sending a holder's own commands to `lua/lock/execute.lua`.
//!
//! They pass by the batcher, whose operations have a fixed number of keys and text for arguments.
//!
//! Replies cost the server several times as much when they pass through Lua. Reads do no harm if the
//! hold has gone, so those after the last write go beside the script, in one transaction with it. An
//! earlier one cannot: if the call were sent again, it would see the writes.

use std::{
    collections::BTreeSet,
    sync::{LazyLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use redis::Value;

use super::{
    claim::NativeClaim,
    commands::{Commands, quote},
    plan::{Plan, may_miss_a_key, writes_end},
};
use crate::{
    env,
    redis::{
        keys::Keys,
        linker::{LIBRARY, link, lua},
        reply::malformed,
    },
    store::{Executed, Execution, Executor, InFlight, Transferable},
    transport::{Call, Delivery, Response, Script, hash_tag},
    values::{Error, ErrorKind, Pipeline, Replies, Result, wanted_replies},
};

static EXECUTE: LazyLock<Script> =
    LazyLock::new(|| Script::new(link(LIBRARY, lua!("lock/execute"))));

impl Executor for NativeClaim {
    fn check_commands(&self, pipeline: &Pipeline) -> Result<()> {
        let commands = Commands::of(pipeline)?;
        let server = self.lock.server();
        let prefix = &server.settings.prefix;
        if let Some(key) = commands.keys.iter().find(|key| Keys::is_reserved(prefix, key)) {
            return Err(Error::invalid(format!("the key {} belongs to redbaton", quote(key))));
        }
        match self.key_elsewhere(&commands) {
            Some(key) if server.target.is_cluster() => Err(self.wrong_slot(key, "on a Cluster")),
            _ => Ok(()),
        }
    }

    fn execute<'a>(
        &'a self,
        pipeline: &'a Pipeline,
        execution: Execution,
        request: InFlight,
    ) -> BoxFuture<'a, Result<Executed>> {
        self.run_commands(pipeline, execution, request).boxed()
    }
}

impl NativeClaim {
    /// A key that may be in another slot. Tags are compared, as a proxy has its own hash function.
    fn key_elsewhere<'a>(&self, commands: &Commands<'a>) -> Option<&'a [u8]> {
        let keys = self.lock.keys();
        let tag = hash_tag(keys.record().as_bytes());
        commands.keys.iter().copied().find(|key| hash_tag(key).or(Some(key)) != tag)
    }

    fn wrong_slot(&self, key: &[u8], place: &str) -> Error {
        Error::invalid(format!(
            "the key {} must be in the slot of the lock {:?} {place}: name it by Client::tagged_key",
            quote(key),
            self.lock.identity.name,
        ))
    }

    async fn run_commands(
        &self,
        pipeline: &Pipeline,
        execution: Execution,
        request: InFlight,
    ) -> Result<Executed> {
        let commands = Commands::of(pipeline)?;
        let native = &self.lock.native;
        // A proxy may hang up on `MULTI`.
        let lacks_multi =
            native.server.topology.may_hide_shards() || native.refuses_multi.load(Relaxed);
        let all = commands.words.len();
        let in_script = if lacks_multi { all } else { writes_end(&commands.words) };
        let send =
            |count| self.send_commands(pipeline, &commands, execution, request.another(), count);
        let response = match send(in_script).await {
            outcome if in_script == all => outcome?,
            Ok(Response { reply: Value::Array(mut alone), .. }) if alone.len() == 1 => {
                native.refuses_multi.store(true, Relaxed);
                let outcome = alone.remove(0);
                if let Some(refusal) = turned_away(&outcome) {
                    return Ok(refusal);
                }
                // The writes have run, whatever becomes of the repeat that makes the reads.
                let mut written = request.another();
                written.may_run = in_script > 0;
                let mut repeat = send(all).await?;
                // The server may not have kept their replies.
                if let Value::Array(replies) = &mut repeat.reply
                    && let Some(kept) = replies.first_mut()
                {
                    *kept = outcome;
                }
                repeat
            }
            // One command that is refused fails a whole transaction, and in the script only itself.
            // A passing refusal would meet the script too, or else have `MULTI` taken for refused.
            Err(error)
                if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Server)
                    && !error.is_refusal() =>
            {
                let response = send(all).await?;
                if let Value::Array(replies) = &response.reply
                    && !replies.iter().any(|reply| matches!(reply, Value::ServerError(_)))
                {
                    native.refuses_multi.store(true, Relaxed);
                }
                response
            }
            outcome => outcome?,
        };
        let executed = parse(response.reply, writes_end(&commands.words), all)?;
        if let Executed::Yes(_) = executed {
            native.server.check_acknowledged(response.acknowledged)?;
        }
        Ok(executed)
    }

    /// The script runs the first `in_script` commands, and any others follow it in a transaction.
    async fn send_commands(
        &self,
        pipeline: &Pipeline,
        commands: &Commands<'_>,
        Execution { token, serial, revision }: Execution,
        mut request: InFlight,
        in_script: usize,
    ) -> Result<Response> {
        let server = self.lock.server();
        let is_cluster = server.target.is_cluster();
        let settings = &server.settings;
        let own = self.lock.keys();
        let header = server.eviction.header(own.record().as_bytes(), env::now());
        let head = [
            header.to_owned() + if is_cluster { "*" } else { "" },
            self.id().to_string(),
            token.to_string(),
            serial.to_string(),
            revision.to_string(),
        ];
        let absent = format!("{}:absent", own.record());
        let mut keys = vec![own.record().as_bytes()];
        keys.extend(BTreeSet::from_iter(&commands.keys));
        // While its slot migrates, a script fails at a key that it has just removed. A call that
        // declares a key which never exists is instead refused whole, until the slot has settled.
        if is_cluster && may_miss_a_key(commands)? {
            keys.push(absent.as_bytes());
        }
        let Plan { plan, last_reads, lengths, packed, words } =
            Plan::new(&commands.words[..in_script], &wanted_replies(pipeline)?, keys.len());
        let mut args: Vec<_> = head.iter().map(String::as_bytes).collect();
        args.extend([plan.as_bytes(), last_reads.as_bytes(), lengths.as_bytes(), &packed]);
        args.extend(words);
        let mut reads = Pipeline::new();
        for read in pipeline.cmd_iter().skip(in_script) {
            reads.add_command(read.clone());
        }
        let elsewhere = self.key_elsewhere(commands);
        let names = if elsewhere.is_some() { 2 } else { 1 };
        let reads = Some(&reads).filter(|reads| !reads.is_empty());
        let call = Call { names, reads, ..Call::new(&EXECUTE, &keys, &args) };

        let batcher = server.batcher()?;
        // Set before the await, so that a drop of this future leaves the call in doubt.
        request.may_run = true;
        let replication = server.replicas.map_or(Duration::ZERO, |it| it.timeout);
        let deadline = env::now() + settings.response_timeout + replication;
        let outcome = batcher.transport.eval(call, server.replicas, deadline).await;
        if outcome.as_ref().err().is_none_or(|fault| fault.delivery == Delivery::NotRun) {
            request.answered();
        }
        outcome.map_err(|fault| {
            // The transport's refusal of several names, or a `CROSSSLOT` from a server's own proxy.
            let is_sharded = fault.delivery == Delivery::NotRun
                && fault.error.kind() == ErrorKind::Server
                && !fault.error.is_outage();
            match elsewhere.filter(|_| is_sharded) {
                Some(key) => self.wrong_slot(key, &format!("({})", fault.error)),
                None => fault.error,
            }
        })
    }
}

fn turned_away(outcome: &Value) -> Option<Executed> {
    match outcome {
        Value::BulkString(text) if text == b"outdated" => Some(Executed::Outdated),
        Value::BulkString(text) if text == b"lost" => Some(Executed::Lost),
        _ => None,
    }
}

fn parse(reply: Value, writes_end: usize, commands: usize) -> Result<Executed> {
    let (outcome, last_reads) = match reply {
        Value::Array(mut all) if writes_end < commands && !all.is_empty() => (all.remove(0), all),
        outcome => (outcome, Vec::new()),
    };
    if let Some(refusal) = turned_away(&outcome) {
        return Ok(refusal);
    }
    let ran_but = |what| Error::new(ErrorKind::Server, format!("the commands ran, but {what}"));
    let replies = match outcome {
        Value::BulkString(text) => match &text[..] {
            b"forgotten" => {
                return Err(ran_but(
                    "their replies were lost and, at over 1 MiB, had not been kept",
                ));
            }
            b"oversized" => {
                return Err(ran_but(
                    "their replies are over the limit of 16 MiB or 100000 values: read in parts",
                ));
            }
            text => text
                .strip_prefix(b"executed ")
                .and_then(|kept| redis::parse_redis_value(kept).ok())
                .ok_or_else(|| malformed(&quote(text)))?,
        },
        replies => replies,
    };
    match replies {
        Value::Array(mut replies) if replies.len() + last_reads.len() == commands => {
            replies.extend(last_reads);
            Ok(Executed::Yes(Replies(replies)))
        }
        other => Err(malformed(&other)),
    }
}
