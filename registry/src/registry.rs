//! Chooses a plan for each problem, and launches it.

use std::sync::Arc;

use cubecl::prelude::Client;
use tilefeed_core::{Decline, Device, Matmul, Plan, Plugins, Problem};

use crate::{Candidate, Config, Error, Pins, candidates};

/// The linked plug-ins, and the settings under which plans are chosen from them.
///
/// A clone is cheap: `registry.clone().pinned(pins)` is a sibling with other pins.
#[derive(Clone, Debug)]
pub struct Registry {
    config: Arc<Config>,
    pins: Pins,
    allow_tf32: bool,
}

impl Registry {
    /// Every linked plug-in, with default settings. No file is read.
    pub fn new() -> Result<Self, Error> {
        Self::from_config(Config::empty()?)
    }

    /// Every linked plug-in, under a config file. The tuning file that it names is read now.
    pub fn from_config(config: Config) -> Result<Self, Error> {
        Ok(Self {
            pins: Pins::default(),
            allow_tf32: config.allow_tf32,
            config: Arc::new(config),
        })
    }

    /// Fixes parts of every plan, in place of any earlier pins. They outrank the config file.
    pub fn pinned(self, pins: Pins) -> Self {
        Self { pins, ..self }
    }

    /// Lets f32 products run on tensor cores, as TF32, or not, whatever the config file says.
    pub fn allow_tf32(self, allow_tf32: bool) -> Self {
        Self { allow_tf32, ..self }
    }

    /// The strategies and role rules to choose from.
    pub fn plugins(&self) -> &Plugins {
        &self.config.plugins
    }

    /// What [`pinned`](Self::pinned) has fixed.
    pub fn pins(&self) -> Pins {
        self.pins
    }

    /// Every plan that is considered: the valid ones from best to worst, then the rest.
    pub fn candidates(&self, device: &Device, problem: &Problem) -> Vec<Candidate> {
        let mut rules = self.config.rules.iter();
        let rule = rules.find(|rule| rule.matches(device, problem));
        let pins = rule.map_or(self.pins, |rule| self.pins.or(rule.pins));
        let _ = rule.map(|rule| (&rule.place, &rule.prefer));
        candidates::ranked(self.plugins(), device, problem, &pins, self.allow_tf32)
    }

    /// The best valid plan.
    pub fn choose(&self, device: &Device, problem: &Problem) -> Result<Plan, Error> {
        device.check(problem)?;
        let best = self
            .candidates(device, problem)
            .into_iter()
            .next()
            .ok_or(Decline::Plan("no strategy is linked"))?;
        Ok(best.cost.map(|_| best.plan)?)
    }

    /// Queues the product on the client's stream under the best valid plan, and returns that plan.
    pub fn launch(&self, client: &Client, matmul: &Matmul) -> Result<Plan, Error> {
        let checked = matmul.check(client)?;
        let plan = self.choose(&Device::new(client), checked.problem())?;
        checked.launch(self.plugins(), &plan)?;
        Ok(plan)
    }

    /// Queues the product under this very plan, if it is valid for these operands.
    pub fn launch_plan(&self, client: &Client, matmul: &Matmul, plan: &Plan) -> Result<(), Error> {
        Ok(matmul.check(client)?.launch(self.plugins(), plan)?)
    }
}
