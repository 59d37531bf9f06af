//! Problems are prepared side by side, a worker to each, and then timed one at a time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tilefeed::DType;
use tilefeed::measure::Failure;
use tilefeed_benches::{Bench, Case, Prepared, Row, Status, Step};

use crate::target::Target;
use crate::worker::{self, Lost, Service, Worker};

/// Holds a problem from its preparation until its turn.
pub struct Measurer<'a> {
    target: &'a Target,
    bench: &'a Bench,
    prepared: Option<Prepared<'a>>,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Prepare {
        case: Case,
        dtype: DType,
        barred: BTreeMap<String, String>,
    },
    Time,
}

impl<'a> Measurer<'a> {
    pub fn new(target: &'a Target, bench: &'a Bench) -> Self {
        let prepared = None;
        Self {
            target,
            bench,
            prepared,
        }
    }
}

impl Service for Measurer<'_> {
    type Request = Request;
    type Step = Step;
    /// A problem's rows, unless it waits to be timed.
    type Reply = Option<Vec<Row>>;

    fn serve(&mut self, request: Request, step: &mut dyn FnMut(Step)) -> Self::Reply {
        match request {
            Request::Prepare {
                case,
                dtype,
                barred,
            } => {
                let prepared = self.bench.prepare(&case, dtype, &barred, step);
                let refusal = prepared.as_ref().err().map(Failure::declined);
                self.prepared = prepared.ok();
                Some(self.bench.unmeasured(&case, dtype, &refusal?))
            }
            Request::Time => {
                let rows = self.prepared.take()?.time(step);
                // CubeCL would keep the pages, which the next round has counted as free. If the
                // device has failed, the rows say so.
                let _ = self.target.client.memory_cleanup();
                Some(rows)
            }
        }
    }
}

/// Measures problems that fit the device together, no more of them than there are workers. `done`
/// gets the rows of each, in order, as soon as it is timed.
pub fn measure<'a>(
    bench: &Bench,
    workers: &mut [Worker<Measurer<'a>>],
    cases: &[Case],
    dtype: DType,
    show: impl Fn(&Case, &Step) + Sync,
    mut done: impl FnMut(Vec<Row>),
) {
    let workers = &mut workers[..cases.len()];
    let prepared = worker::each(workers, |index, worker| {
        prepare(worker, &cases[index], dtype, |step| {
            show(&cases[index], step)
        })
    });
    for ((worker, case), prepared) in workers.iter_mut().zip(cases).zip(prepared) {
        let rows = match prepared {
            Ok(None) => worker.ask(Request::Time, |step| show(case, &step)),
            refused => refused,
        };
        let rows = match rows {
            Ok(rows) => rows.expect("a problem that was prepared has rows"),
            Err(lost) => bench.unmeasured(case, dtype, &Failure::failed(lost)),
        };
        if rows.iter().any(|row| row.status == Status::Failed) {
            worker.retire();
        }
        done(rows);
    }
}

/// An entrant that takes the worker down with it is barred, and the others start again.
fn prepare(
    worker: &mut Worker<Measurer>,
    case: &Case,
    dtype: DType,
    show: impl Fn(&Step),
) -> Result<Option<Vec<Row>>, Lost> {
    let mut barred = BTreeMap::new();
    loop {
        let request = Request::Prepare {
            case: case.clone(),
            dtype,
            barred: barred.clone(),
        };
        let mut last = Step::Preparing;
        let reply = worker.ask(request, |step| {
            show(&step);
            last = step;
        });
        match (reply, last) {
            (Err(lost), Step::Trying(entrant)) if !barred.contains_key(&entrant) => {
                barred.insert(entrant, lost.to_string());
            }
            (reply, _) => return reply,
        }
    }
}
