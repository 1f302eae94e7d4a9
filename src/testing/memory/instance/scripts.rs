//! Running and caching scripts.

use super::{
    commands::{Call, Origin, integer, is},
    failure::{Failure, Result},
    lua::{Script, sha1_hex},
    resp::{Bytes, Reply},
};

pub(super) struct Inputs<'a> {
    pub keys: &'a [Bytes],
    arguments: &'a [Bytes],
}

pub(super) fn split(args: &[Bytes]) -> Result<Inputs<'_>> {
    let count = usize::try_from(integer(&args[1])?);
    let count = count.map_err(|_| "ERR Number of keys can't be negative")?;
    let (keys, arguments) = args[2..]
        .split_at_checked(count)
        .ok_or("ERR Number of keys can't be greater than number of args")?;
    Ok(Inputs { keys, arguments })
}

pub(super) fn eval(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let script = Script { digest: sha1_hex(&args[0]).as_bytes().into(), source: args[0].clone() };
    let reply = run(call, &script, split(args)?)?;
    call.instance.scripts.insert(script.digest, script.source);
    Ok(reply)
}

pub(super) fn evalsha(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let source = call.instance.scripts.get(&args[0]).cloned();
    let source = source.ok_or("NOSCRIPT No matching script. Please use EVAL.")?;
    run(call, &Script { digest: args[0].clone(), source }, split(args)?)
}

pub(super) fn script(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    if !is(&args[0], "FLUSH") {
        return Err(Failure::unsupported("SCRIPT", &args[0]));
    }
    call.instance.scripts.clear();
    Ok(Reply::ok())
}

fn run(call: &mut Call<'_>, script: &Script, inputs: Inputs<'_>) -> Result {
    call.origin = Origin::Script;
    script.run(inputs.keys, inputs.arguments, |words| call.dispatch(words))
}
