//! `doctor`.

use futures::future::join_all;
use redbaton::{Client, Finding, Severity};

use crate::{
    args::Format,
    deployment::Deployment,
    failure::{Exit, Failure},
    json,
    output::{print, printable},
    table::Table,
};

pub async fn doctor(deployment: &Deployment, format: Format) -> Result<Exit, Failure> {
    let mut findings = Vec::new();
    let mut failure = None;
    for diagnosis in join_all(deployment.nodes().iter().map(Client::diagnose)).await {
        match diagnosis {
            Ok(more) => findings.extend(more),
            Err(error) => failure = Some(Failure::from(error).report()),
        }
    }
    if let Some(quorum) = &deployment.quorum {
        findings.retain(|finding| finding.check() != "failover");
        match quorum.health().await {
            Ok(health) => findings.push(health.finding()),
            Err(error) => failure = Some(Failure::from(error).report()),
        }
    }
    if format.json {
        print(&json::render(&findings.iter().map(json::finding).collect()))?;
    } else {
        for findings in findings.chunk_by(|a, b| a.server() == b.server()) {
            print(&section(findings))?;
        }
    }
    let has_problem = findings.iter().any(|finding| finding.severity() == Severity::Problem);
    Ok(failure.unwrap_or(if has_problem { Exit::PROBLEM_FOUND } else { Exit::SUCCESS }))
}

/// One server's findings, each with its advice underneath.
fn section(findings: &[Finding]) -> String {
    let mut table = Table::new(["CHECK", "RESULT", &printable(findings[0].server())]);
    for finding in findings {
        table.push([finding.check(), &finding.severity().to_string(), finding.found()]);
        if let Some(advice) = finding.advice() {
            table.push(["", "", &format!("-> {advice}")]);
        }
    }
    table.render()
}
