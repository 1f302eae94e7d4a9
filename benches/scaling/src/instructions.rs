//! What a cycle costs in things that do not vary with the machine's load, as valgrind counts them.
//!
//! Each figure is the difference between a run with the cycles and a run with only the warm-up.

use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use redbaton::{Client, Guard, Request};
use redbaton_testkit::Server;

/// A multiple of every row's tasks.
const CYCLES: u64 = 4096;
/// Valgrind slows both sides down about fifty times.
const PATIENCE: Duration = Duration::from_secs(60);

const ROWS: [Row; 9] = [
    Row { name: "single", tasks: 1 },
    Row { name: "own-names", tasks: 256 },
    Row { name: "new-names", tasks: 256 },
    Row { name: "simple", tasks: 256 },
    Row { name: "mutex", tasks: 64 },
    Row { name: "tokio-mutex", tasks: 64 },
    Row { name: "fair-64", tasks: 64 },
    Row { name: "read-write", tasks: 64 },
    Row { name: "rate-64", tasks: 64 },
];

struct Row {
    name: &'static str,
    tasks: u64,
}

struct Counts {
    client: u64,
    server: u64,
    allocations: u64,
    bytes: u64,
}

/// Prints a table of the rows in `names`, or of all.
pub fn compare(names: &[&str]) -> Result<()> {
    println!("| Row | Client's instructions | Server's | Allocations | Bytes allocated |");
    println!("|---|--:|--:|--:|--:|");
    for Row { name, .. } in ROWS.iter().filter(|row| names.is_empty() || names.contains(&row.name))
    {
        let idle = count(name, 0)?;
        let busy = count(name, CYCLES)?;
        let each =
            |figure: fn(&Counts) -> u64| figure(&busy).saturating_sub(figure(&idle)) / CYCLES;
        println!(
            "| `{name}` | {} | {} | {} | {} |",
            each(|counts| counts.client),
            each(|counts| counts.server),
            each(|counts| counts.allocations),
            each(|counts| counts.bytes),
        );
    }
    println!("\n| Future, without what it allocates | Bytes |\n|---|--:|");
    println!("| `lock()` | {} |", size_of::<Request<'_>>());
    println!("| `unlock()` | {} |", size_of_output(Guard::unlock));
    Ok(())
}

fn size_of_output<T>(_: fn(Guard) -> T) -> usize {
    size_of::<T>()
}

/// The profiles stay beside this program, for `callgrind_annotate`.
fn count(row: &str, cycles: u64) -> Result<Counts> {
    let program = env::current_exe()?;
    let profile = |side| format!("{}.{row}.{side}", program.display());
    let valgrind = |tool: &str, side| {
        let output = format!("--{tool}-out-file={}", profile(side));
        vec!["valgrind".to_owned(), format!("--tool={tool}"), output]
    };
    let run_client = |launcher: Vec<String>, server: &Server| {
        let mut command = Command::new("env");
        command.args(launcher).arg(&program);
        let output = command.args(["cycles", row, &server.url(), &cycles.to_string()]).output()?;
        let report = String::from_utf8(output.stderr)?;
        ensure!(output.status.success(), "{report}");
        Ok(report)
    };

    // One side at a time, or the other's timers would fire far more often in a cycle than they do.
    let quiet = valgrind("callgrind", "server").into_iter().chain(["--quiet".to_owned()]);
    let server = Server::builder().launcher(quiet).start();
    run_client(Vec::new(), &server)?;
    server.stop();
    run_client(valgrind("callgrind", "client"), &Server::start())?;
    let heap = run_client(valgrind("dhat", "heap"), &Server::start())?;
    Ok(Counts {
        client: number_after("summary:", &fs::read_to_string(profile("client"))?)?,
        server: number_after("summary:", &fs::read_to_string(profile("server"))?)?,
        allocations: number_after("bytes in", &heap)?,
        bytes: number_after("Total:", &heap)?,
    })
}

fn number_after(label: &str, report: &str) -> Result<u64> {
    let (_, rest) =
        report.split_once(label).with_context(|| format!("no {label} in the report"))?;
    Ok(rest.split_whitespace().next().unwrap_or_default().replace(',', "").parse()?)
}

/// Runs on one thread, so that batches have the same size in every run.
pub fn run_cycles(name: &str, url: &str, cycles: u64) -> Result<()> {
    let row = ROWS.iter().find(|row| row.name == name).context("no such row")?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let builder = Client::builder(url).response_timeout(PATIENCE).waiter_timeout(PATIENCE);
        // With a shorter lease than the waiter timeout, every waiter would ask a second time.
        let client = builder.lease(PATIENCE).connect().await?;
        warm_up(&client).await?;
        let each = 1 + cycles / row.tasks;
        let tasks =
            (0..row.tasks).map(|task| tokio::spawn(work(client.clone(), row.name, task, each)));
        try_join_all(tasks).await?.into_iter().collect()
    })
}

/// A client's first lock opens its subscription, and every hold is then checked. That, and linking the
/// script that renews, would fall in only one of the two runs.
async fn warm_up(client: &Client) -> Result<()> {
    let guard = client.mutex("first").lock().await?;
    guard.extend(PATIENCE).await?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    Ok(guard.unlock().await?)
}

async fn work(client: Client, row: &str, task: u64, cycles: u64) -> Result<()> {
    let own = client.mutex(format!("order:{task}"));
    let simple = client.simple_lock(format!("order:{task}"));
    let mutex = client.mutex("shared");
    let fair = client.fair_lock("shared");
    let read_write = client.read_write_lock("shared");
    let limiter = client.rate_limiter("shared", 10_000_000, Duration::from_secs(1));
    for cycle in 0..cycles {
        let request = match row {
            "single" | "own-names" => own.lock(),
            "new-names" => client.mutex(format!("order:{task}:{cycle}")).lock(),
            "simple" => simple.lock(),
            "mutex" => mutex.lock(),
            "fair-64" => fair.lock(),
            "read-write" if (7 * task + cycle).is_multiple_of(10) => read_write.writer().lock(),
            "read-write" => read_write.reader().lock(),
            "rate-64" => {
                limiter.acquire().await?;
                continue;
            }
            // What the scheduler and this loop cost, with the least lock between tasks.
            "tokio-mutex" => {
                static LOCAL: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
                let _guard = LOCAL.lock().await;
                tokio::task::yield_now().await;
                continue;
            }
            _ => bail!("no such row"),
        };
        let guard = request.await?;
        tokio::task::yield_now().await;
        guard.unlock().await?;
    }
    Ok(())
}
