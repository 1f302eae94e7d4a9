//! Publishing and subscribing.

use super::{
    Instance, Message, Output,
    commands::Call,
    failure::Result,
    pattern,
    resp::{Bytes, Reply},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    Channel,
    Pattern,
    Shard,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Subscription {
    scope: Scope,
    name: Bytes,
}

impl Scope {
    /// The first word of a confirmation or message.
    fn word(self, plain: &str) -> Reply {
        let prefix = match self {
            Self::Channel => "",
            Self::Pattern => "p",
            Self::Shard => "s",
        };
        Reply::text([prefix, plain].concat())
    }
}

pub(super) fn subscribe(call: &mut Call<'_>, scope: Scope, names: &[Bytes]) -> Result {
    if scope == Scope::Pattern {
        names.iter().try_for_each(pattern::check)?;
    }
    let mut confirmations = Vec::new();
    for name in names {
        call.session()?.subscriptions.insert(Subscription { scope, name: name.clone() });
        confirmations.push(confirmation(call, scope, "subscribe", Some(name))?);
    }
    Ok(send_all_but_last(call, confirmations))
}

pub(super) fn unsubscribe(call: &mut Call<'_>, scope: Scope, names: &[Bytes]) -> Result {
    let mut names = names.to_vec();
    if names.is_empty() {
        let all = call.session()?.subscriptions.iter().filter(|it| it.scope == scope);
        names.extend(all.map(|subscription| subscription.name.clone()));
    }
    if names.is_empty() {
        return confirmation(call, scope, "unsubscribe", None);
    }
    let mut confirmations = Vec::new();
    for name in &names {
        call.session()?.subscriptions.remove(&Subscription { scope, name: name.clone() });
        confirmations.push(confirmation(call, scope, "unsubscribe", Some(name))?);
    }
    Ok(send_all_but_last(call, confirmations))
}

fn confirmation(call: &mut Call<'_>, scope: Scope, verb: &str, name: Option<&Bytes>) -> Result {
    // Sharded subscriptions are counted apart from the other two kinds.
    let counts = |it: &&Subscription| (it.scope == Scope::Shard) == (scope == Scope::Shard);
    let count = call.session()?.subscriptions.iter().filter(counts).count();
    Ok(Reply::Array(vec![scope.word(verb), Reply::optional(name), Reply::count(count)]))
}

/// These commands reply once for each name.
fn send_all_but_last(call: &mut Call<'_>, mut replies: Vec<Reply>) -> Reply {
    let last = replies.pop().unwrap_or(Reply::Nil);
    call.instance
        .output
        .extend(replies.into_iter().map(|reply| Output { to: call.session, reply }));
    last
}

pub(super) fn publish(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    if call.instance.cluster.is_some() {
        call.instance
            .broadcasts
            .push(Message { channel: args[0].clone(), payload: args[1].clone() });
    }
    Ok(call.instance.deliver(&[Scope::Channel, Scope::Pattern], &args[0], &args[1]))
}

pub(super) fn spublish(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    Ok(call.instance.deliver(&[Scope::Shard], &args[0], &args[1]))
}

impl Instance {
    /// Publishes to its own subscribers alone.
    pub fn announce(&mut self, message: &Message) {
        self.deliver(&[Scope::Channel, Scope::Pattern], &message.channel, &message.payload);
    }

    pub(super) fn end_sharded_subscriptions(&mut self, ends: impl Fn(&Bytes) -> bool) {
        for (&to, session) in &mut self.sessions {
            let sharded = session.subscriptions.iter().filter(|it| it.scope == Scope::Shard);
            let sharded: Vec<_> = sharded.cloned().collect();
            for (gone, ended) in sharded.iter().filter(|it| ends(&it.name)).enumerate() {
                session.subscriptions.remove(ended);
                let (name, left) =
                    (Reply::Bulk(ended.name.clone()), Reply::count(sharded.len() - gone - 1));
                let reply = Reply::Array(vec![Scope::Shard.word("unsubscribe"), name, left]);
                self.output.push(Output { to, reply });
            }
        }
    }

    fn deliver(&mut self, scopes: &[Scope], channel: &Bytes, payload: &Bytes) -> Reply {
        let before = self.output.len();
        for (&to, session) in &self.sessions {
            for Subscription { scope, name } in &session.subscriptions {
                let words = match scope {
                    _ if !scopes.contains(scope) => continue,
                    Scope::Pattern if pattern::matches(name, channel) => {
                        &[name, channel, payload][..]
                    }
                    Scope::Channel | Scope::Shard if name == channel => &[channel, payload],
                    _ => continue,
                };
                let words = words.iter().map(|&word| Reply::Bulk(word.clone()));
                let reply =
                    Reply::Array([scope.word("message")].into_iter().chain(words).collect());
                self.output.push(Output { to, reply });
            }
        }
        Reply::count(self.output.len() - before)
    }
}
