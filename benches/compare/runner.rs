//! Gives each front its turns at a workload. They alternate, so that a change in the machine's mood hits all alike.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::figures::{Figures, Row, median};
use crate::options::Options;
use crate::stack::{Front, Stack};

pub struct Runner {
    pub options: Options,
    failures: RefCell<Vec<String>>,
}

impl Runner {
    pub fn new(options: Options) -> Self {
        Self { options, failures: RefCell::default() }
    }

    /// Runs `turn` on a fresh stack for each front and round. `None` if the command line leaves the workload out.
    pub fn measure(&self, name: &str, fronts: &[Front], turn: impl Fn(&Stack) -> Figures) -> Option<Row> {
        self.measure_on(Stack::start, name, fronts, turn)
    }

    pub fn measure_on(
        &self,
        start: fn(Front) -> Stack,
        name: &str,
        fronts: &[Front],
        turn: impl Fn(&Stack) -> Figures,
    ) -> Option<Row> {
        if !name.contains(&self.options.only) {
            return None;
        }
        eprintln!("measuring {name}");
        let (mut samples, mut failed) = (BTreeMap::<_, Vec<f64>>::new(), Vec::new());
        for _ in 0..self.options.rounds {
            for &front in fronts.iter().filter(|front| self.options.fronts.contains(front)) {
                if failed.contains(&front) {
                    continue;
                }
                let figures = self.attempt(&format!("{name}, {}", front.name()), || turn(&start(front)));
                failed.extend(figures.is_none().then_some(front));
                for (figure, value) in figures.into_iter().flatten() {
                    samples.entry((figure, front)).or_default().push(value);
                }
            }
        }
        samples.retain(|(_, front), _| !failed.contains(front));
        let medians = samples.into_iter().map(|(key, values)| (key, median(values))).collect();
        Some(Row { name: name.to_owned(), medians, failed })
    }

    /// Records a panic as a failure, so that one wrong reply does not cost the rest of a long run.
    pub fn attempt<T>(&self, name: &str, work: impl FnOnce() -> T) -> Option<T> {
        catch_unwind(AssertUnwindSafe(work)).map_err(|_| self.failures.borrow_mut().push(name.to_owned())).ok()
    }

    pub fn into_failures(self) -> Vec<String> {
        self.failures.into_inner()
    }
}
