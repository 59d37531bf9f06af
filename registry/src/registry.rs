//! Chooses a plan for each problem, and launches it.

use cubecl::prelude::Client;
use tilefeed_core::{Decline, Device, Matmul, Plan, Plugins, Problem};

use crate::{Candidate, Error, Pins, candidates};

/// The linked plug-ins, and the settings under which plans are chosen from them.
#[derive(Debug)]
pub struct Registry {
    plugins: Plugins,
    pins: Pins,
    allow_tf32: bool,
}

impl Registry {
    /// Every linked plug-in, with default settings.
    pub fn new() -> Result<Self, Error> {
        Ok(Self {
            plugins: Plugins::linked()?,
            pins: Pins::default(),
            allow_tf32: false,
        })
    }

    /// Fixes parts of every plan.
    pub fn pinned(self, pins: Pins) -> Self {
        Self { pins, ..self }
    }

    /// Lets f32 products run on tensor cores, as TF32.
    pub fn allow_tf32(self, allow_tf32: bool) -> Self {
        Self { allow_tf32, ..self }
    }

    /// The strategies and role rules to choose from.
    pub fn plugins(&self) -> &Plugins {
        &self.plugins
    }

    /// Every plan that is considered: the valid ones from best to worst, then the rest.
    pub fn candidates(&self, device: &Device, problem: &Problem) -> Vec<Candidate> {
        candidates::ranked(&self.plugins, device, problem, &self.pins, self.allow_tf32)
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
        checked.launch(&self.plugins, &plan)?;
        Ok(plan)
    }
}
